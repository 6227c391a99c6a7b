"""A run of a fitted model on new data: which shapes may change, and what is then drawn."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import jax

from ppl.arrays import Array, Shape
from ppl.distributions.base import Distribution
from ppl.model import graph, labels
from ppl.model.data import on_statistic
from ppl.model.dataset import Dataset
from ppl.model.forward import GIVEN, Forward
from ppl.model.recorder import Statement
from ppl.model.source import Source


class Statistic(NamedTuple):
    """A NumPy reduction, such as `mean`, that the model function took of its data."""

    name: str
    value: Any
    source: Source


class OnNewData(Forward):
    """Latents are given, but for their new labels. `replay` overrides the data's statistics."""

    failure = "The model fails on the new data. Those not passed keep their fitted values"

    def __init__(
        self,
        dataset: Dataset,
        fitted: Dataset,
        statements: Mapping[str, Statement],
        resample: Collection[str],
        replay: list[Any] | None,
    ) -> None:
        super().__init__(dataset)
        self._coords, self._statements, self._resample = fitted.coords, statements, resample
        self._replay = replay
        self.statistics: list[Statistic] = []
        self.outgrown: set[str] = set()
        """The dimensions of new rows, to which the old labels do not apply."""

    def call(self) -> None:
        token = on_statistic.set(self._statistic)
        try:
            super().call()
        finally:
            on_statistic.reset(token)

    def _statistic(self, name: str, value: Any) -> Any:
        if self._replay and len(self.statistics) < len(self._replay):
            value = self._replay[len(self.statistics)]
        self.statistics.append(Statistic(name, value, Source.here()))
        return value

    def whole_shape(self, distribution: Distribution, shape: Any, obs: Array | None) -> Shape:
        """Old observations fix only the axes along which the distribution did not run."""
        fitted = self._statements.get(self.name)
        if obs is None or fitted is None:
            return super().whole_shape(distribution, shape, obs)
        own = self.own_shape(distribution)
        for said in (obs.shape, self.declared_shape(shape)):
            if said is not None and said != fitted.shape:
                return said
        axes = []
        for k in range(1, len(fitted.shape) + 1):
            ran = k <= len(fitted.own_shape) and fitted.own_shape[-k] == fitted.shape[-k]
            if k <= len(own) and (ran or own[-k] != 1):
                axes.append(own[-k])
            elif not ran:
                axes.append(fitted.shape[-k])
        return tuple(axes[::-1])

    def check_dims(self, shape: Shape) -> None:
        self.dims = self.dims[max(len(self.dims) - len(shape), 0) :]
        for dim, size in zip(self.dims, shape, strict=False):
            if len(self.dataset.coords.get(dim, range(size))) != size:
                self.outgrown.add(dim)

    def obtain(
        self, distribution: Distribution, shape: Shape, dtype: type, observed: bool
    ) -> tuple[Array, bool]:
        if observed or self.name in self._resample:
            return super().obtain(distribution, shape, dtype, observed)
        fitted = self._statements.get(self.name)
        if fitted is None or fitted.observed:
            raise self.error("is not a latent of the fitted model. To draw it, use `resample`")
        self._check_growth(fitted.shape, shape)
        known = graph.latent(GIVEN + self.name, fitted.shape, dtype)
        if shape == fitted.shape:
            return known, False
        if not distribution.drawable:
            return None, True
        value = distribution.draw(self.key, shape).astype(dtype)
        value = value.at[tuple(map(slice, fitted.shape))].set(known)
        batch_ndim = len(shape) - distribution.event_ndim
        if shape[batch_ndim:] != fitted.shape[batch_ndim:]:
            value = self._continue(distribution, value, fitted.shape[-1])
        return value, True

    def _check_growth(self, before: Shape, now: Shape) -> None:
        """A latent may change only by gaining labels."""
        allowed = list(before)
        for axis, dim in enumerate(self.dims[: len(before)]):
            if dim in self._coords:
                old, new = self._coords[dim], self.dataset.coords[dim]
                if new[: len(old)] != old:
                    raise self.error(
                        f"was fitted along `{dim}`, so the new `coords` must begin with the fitted "
                        "labels, in their order"
                    )
                allowed[axis] = len(new)
        if now != tuple(allowed):
            raise self.error(
                f"was fitted with shape {before}, and has shape {now} on the new data. To keep its "
                "draws for known labels, give it `dims` with `index` or `coords`. To draw all of "
                "it afresh, name it in `resample`"
            )

    def _continue(self, distribution: Distribution, value: Array, length: int) -> Array:
        family, dim = type(distribution).__name__, self.dims[-1]
        if type(distribution).draw_after is Distribution.draw_after:
            raise self.error(
                f"is {family}, whose elements are tied together, so it has no place for a new "
                f"label. Fit the model with every label of `{dim}` in `coords`"
            )
        in_order = labels.is_sorted(self._coords[dim])
        if distribution.open_ended and in_order and not labels.is_sorted(self.dataset.coords[dim]):
            raise self.error(f"is a path along `{dim}`, so new labels must come after the last")
        key = jax.random.fold_in(self.key, 1)
        return distribution.draw_after(key, value.shape, value[..., :length])
