"""What distributions that are built from another have in common."""

from typing import ClassVar

import jax.numpy as jnp

from ppl.arrays import Array
from ppl.distributions import supports
from ppl.distributions.base import Distribution, all_of, restrict
from ppl.distributions.supports import Support


class Wrapper(Distribution):
    """The inner distribution's parameters count among its own, under names such as `base.scale`."""

    role: ClassVar[str] = "base"
    """The argument, and attribute, that holds the inner distribution."""
    own_domains: ClassVar[dict[str, Support]] = {}

    def __init__(self, inner: Distribution) -> None:
        if not isinstance(inner, Distribution):
            raise ValueError(
                f"The `{self.role}` of {type(self).__name__} must be one instance of a `ppl` "
                f"distribution, not {inner!r}."
            )
        self._inner = inner
        self.has_atoms = inner.has_atoms

    @property
    def domains(self) -> dict[str, Support]:  # type: ignore[override]
        return self._prefixed(self._inner.domains) | self.own_domains

    @property
    def parameters(self) -> dict[str, Array]:
        return self._prefixed(self._inner.parameters) | self._own_parameters

    @property
    def requirements(self) -> dict[str, Array]:
        inner = self._inner.requirements.items()
        return {f"{text} in its `{self.role}`": holds for text, holds in inner}

    def valid(self) -> Array:
        return all_of([self._inner.valid(), self._own_valid()])

    @property
    def drawable(self) -> bool:
        return self._inner.drawable

    @property
    def rugged(self) -> bool:
        return super().rugged or self._inner.rugged

    def __repr__(self) -> str:
        own = "".join(f", {name}={value}" for name, value in self._own_parameters.items())
        return f"{type(self).__name__}({self.role}={self._inner!r}{own})"

    @property
    def _own_parameters(self) -> dict[str, Array]:
        found = {name: getattr(self, name) for name in self.own_domains}
        return {name: value for name, value in found.items() if value is not None}

    def _own_valid(self) -> Array:
        return all_of(self.own_domains[k].contains(v) for k, v in self._own_parameters.items())

    def _prefixed(self, named: dict[str, Array]) -> dict[str, Array]:
        return {f"{self.role}.{name}": value for name, value in named.items()}


def guarded_log_prob(distribution: Distribution, x: Array) -> Array:
    """`log_prob`, with a gradient that is finite outside the support too, so it can be masked."""
    support = distribution.support
    if distribution.event_ndim or (inside := support.contains(x)) is True:
        return distribution.log_prob(x)
    stand_in = jnp.where(inside, x, supports.inner_point(support))
    return restrict(distribution.log_prob(stand_in), inside)
