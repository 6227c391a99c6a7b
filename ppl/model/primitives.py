"""The three statements of the language, and the run of a model function that gives them meaning."""

from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ppl.arrays import Array, Shape, is_traced
from ppl.distributions.base import Distribution, as_shape
from ppl.errors import ModelError, quoted, suggestion
from ppl.model.data import as_array, as_data
from ppl.model.dataset import Dataset
from ppl.model.source import Source

MAX_SITES = 5000
Dims = str | tuple[str, ...] | list[str] | None


def sample(
    name: str,
    distribution: Distribution,
    *,
    shape: int | Shape | None = None,
    dims: Dims = None,
    obs: Any = None,
) -> Array:
    """Declare a random site, latent or (with `obs`) observed, and return its value.

    `shape` or `dims` gives the shape of the whole value; otherwise `obs` does, or else the
    distribution. Parameters broadcast up to that shape; `obs` is never broadcast.
    """
    run = _begin(name, dims)
    if not isinstance(distribution, Distribution):
        raise run.error(f"needs an instance of a `ppl` distribution, not {distribution!r}")
    if obs is not None:
        obs = jnp.asarray(obs) if is_traced(obs) else as_data(as_array(obs))
        if obs.dtype.kind not in "biuf":
            raise run.error(f"has observations of type {obs.dtype}, which are not numbers")
    whole = run.whole_shape(distribution, shape, obs)
    distribution = distribution.resized(whole)
    run.check_fit(distribution, whole, obs is not None)
    return run.sample(distribution, whole, obs)


def deterministic(name: str, value: Array, *, dims: Dims = None) -> Array:
    """Record `value` with each draw, and return it."""
    run = _begin(name, dims)
    array = jnp.asarray(value)
    run.check_dims(array.shape)
    run.deterministic(array)
    return array if isinstance(value, list | tuple) else value


def factor(name: str, log_weight: Array) -> None:
    """Add the sum of `log_weight` to the log joint."""
    _begin(name, None).factor(jnp.sum(jnp.asarray(log_weight, float)))


class Run:
    """One call of a model function. Subclasses say what each statement does."""

    name: str
    """With `dims` and `source`, describes the statement being run."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._seen: dict[str, Source] = {}
        self._sizes: dict[str, int] = {}

    def call(self) -> None:
        self._trace_state = get_opaque_trace_state()
        token = _current.set(self)
        try:
            self.dataset.call()
        finally:
            _current.reset(token)

    def sample(self, distribution: Distribution, shape: Shape, obs: Array | None) -> Array:
        raise NotImplementedError

    def deterministic(self, value: Array) -> None:
        raise NotImplementedError

    def factor(self, log_weight: Array) -> None:
        raise NotImplementedError

    def error(self, fault: str) -> ModelError:
        return ModelError(f"`{self.name}` {fault}.{self.source}")

    def begin(self, name: str, dims: Dims) -> None:
        self.name, self.source = name, Source.here()
        self.dims = (dims,) if isinstance(dims, str) else tuple(dims or ())
        if not isinstance(name, str):
            raise self.error("is not a string, so it cannot name a site")
        if name in self._seen:
            raise ModelError(
                f"`{name}` names two sites. Each needs its own name, in a loop too."
                f"{self._seen[name]}{self.source}"
            )
        if get_opaque_trace_state() != self._trace_state:
            raise self.error(
                "is declared inside a JAX transformation such as `scan`, `vmap` or `jit`. "
                "Declare it outside, with a `shape`"
            )
        if len(self._seen) == MAX_SITES:
            raise self.error(
                f"is past the limit of {MAX_SITES:,} sites, each of which adds to the compile "
                "time. In place of a Python loop, declare one site with a `shape` and index it"
            )
        self._seen[name] = self.source

    def whole_shape(self, distribution: Distribution, shape: Any, obs: Array | None) -> Shape:
        own, family = self.own_shape(distribution), type(distribution).__name__
        if (declared := self.declared_shape(shape)) is not None:
            whole = declared
        elif obs is not None:
            whole = obs.shape
        elif len(own) < len(self.dims):
            unknown = [dim for dim in self.dims if dim not in self.dataset.coords]
            raise ModelError(
                f"`{self.name}` has dims {quoted(unknown)}, which neither `coords` nor `index` "
                f"gives.{suggestion(unknown[0], self.dataset.coords)}{self.source}"
            )
        elif distribution.open_ended:
            raise self.error(f"needs a `shape` to give the length of its {family}")
        else:
            whole = own
        if obs is not None and obs.shape != whole:
            raise self.error(f"has shape {whole}, but its observations have shape {obs.shape}")
        return whole

    def own_shape(self, distribution: Distribution) -> Shape:
        try:
            return distribution.shape
        except ValueError:
            shapes = {key: np.shape(value) for key, value in distribution.parameters.items()}
            raise self.error(f"has parameters whose shapes do not match: {shapes}") from None

    def declared_shape(self, shape: Any) -> Shape | None:
        """The shape that `shape` or `dims` gives, if either does."""
        if shape is not None:
            return as_shape(shape)
        if self.dims and self.dataset.coords.keys() >= set(self.dims):
            return tuple(len(self.dataset.coords[dim]) for dim in self.dims)
        return None

    def check_fit(self, distribution: Distribution, whole: Shape, observed: bool) -> None:
        """Refuse a distribution that does not suit the site's shape, or whose constants clash."""
        own, family = distribution.shape, type(distribution).__name__
        # A vector of length 1 does not stretch as a batch does, unless its length was left open.
        fixed = 0 if distribution.open_ended or distribution.rugged else distribution.event_ndim
        pairs = enumerate(zip(own[::-1], whole[::-1], strict=False))
        fits = len(own) <= len(whole) and min(whole, default=0) >= 0
        if not fits or any(a != b and (a != 1 or axis < fixed) for axis, (a, b) in pairs):
            what = "observations of shape" if observed else "shape"
            raise self.error(f"has {what} {whole}, but its {family} has shape {own}")
        self.check_dims(whole)
        for description, holds in distribution.requirements.items():
            if not is_traced(holds) and not np.all(holds):
                raise self.error(f"is {family}, which needs {description}")

    def check_dims(self, shape: Shape) -> None:
        if self.dims and len(self.dims) != len(shape):
            raise self.error(f"has shape {shape}, which does not match dims {self.dims}")
        for dim, size in zip(self.dims, shape, strict=False):
            if len(labels := self.dataset.coords.get(dim, range(size))) != size:
                raise self.error(f"has shape {shape}, but `{dim}` has {len(labels)} labels")
            if (before := self._sizes.setdefault(dim, size)) != size:
                raise self.error(f"has shape {shape}, but `{dim}` has had size {before}")


_current: ContextVar[Run | None] = ContextVar("run", default=None)


def _begin(name: str, dims: Dims) -> Run:
    run = _current.get()
    if run is None:
        raise ModelError(
            f"`{name}` is declared outside a model. Pass the function to `ppl.Model` "
            f"instead of calling it.{Source.here()}"
        )
    run.begin(name, dims)
    return run
