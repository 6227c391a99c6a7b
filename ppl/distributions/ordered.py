"""Vectors restricted to increase."""

import math

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape, is_traced
from ppl.distributions import supports
from ppl.distributions.base import Distribution, OpenEnded
from ppl.distributions.supports import Support
from ppl.distributions.variates import until_accepted
from ppl.distributions.wrapper import Wrapper

MAX_ATTEMPTS = 100_000


class Ordered(Wrapper, OpenEnded):
    """Independent draws of `base` along the last axis, restricted to values that increase.

    The density is `n!` times the product of the base's. That is normalised if the `n` components
    are identical. If they differ it is not, and it acts as a factor on their parameters.
    """

    def __init__(self, base: Distribution) -> None:
        super().__init__(base)
        if base.event_ndim or base.support.discrete or base.has_atoms:
            raise ValueError(
                f"Ordered needs a continuous distribution of single numbers, and "
                f"{type(base).__name__} is not one."
            )
        self.base = base

    @property
    def event_shape(self) -> Shape | None:  # type: ignore[override]
        return None if self.base.shape[-1:] in ((), (1,)) else self.base.shape[-1:]

    @property
    def batch_shape(self) -> Shape:
        return self.base.shape[:-1]

    @property
    def support(self) -> Support:
        return supports.Increasing(*self.base.support.bounds)

    def valid(self) -> Array:
        valid = self.base.valid()
        return valid.all(-1) if np.ndim(valid) else valid

    def density(self, x: Array) -> Array:
        return jnp.sum(self.base.log_prob(x), -1) + math.lgamma(x.shape[-1] + 1)

    @property
    def drawable(self) -> bool:
        """False where it may be a factor on latents."""
        return self.base.drawable and (self._identical or not is_traced(self.parameters))

    def draw(self, key: Array, shape: Shape) -> Array:
        """Differing components are redrawn until they increase; NaN if they never do."""
        if self._identical:
            return jnp.sort(self.base.draw(key, shape), -1)

        def propose(key: Array) -> tuple[Array, Array]:
            x = self.base.draw(key, shape)
            return x, supports.increasing.contains(x)[..., None]

        return until_accepted(key, propose, shape, MAX_ATTEMPTS)

    def moments(self) -> tuple[Array, Array]:
        raise NotImplementedError(
            "The mean and variance of Ordered have no closed form. Estimate them with `sample`."
        )

    @property
    def _identical(self) -> bool:
        """Whether the components are known to be all the same."""
        if self.event_shape is None:
            return True
        if self.base.rugged or is_traced(self.parameters):
            return False  # A rugged family's parameters need not line up with its elements.
        return all(np.all(p == p[..., :1]) for p in self.parameters.values() if p.ndim)
