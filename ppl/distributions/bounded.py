"""Families on an interval."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import betaln, xlog1py, xlogy

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter, restrict
from ppl.distributions.special import off_zero
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, beta_tails
from ppl.distributions.variates import log_gamma


class Uniform(Distribution):
    """Uniform distribution between `low` and `high`, which may depend on latents."""

    domains: ClassVar = {"low": supports.real, "high": supports.real}

    def __init__(self, low: Array = 0.0, high: Array = 1.0) -> None:
        self.low, self.high = parameter(low), parameter(high)

    @property
    def support(self) -> Support:
        return supports.Interval(self.low, self.high)

    @property
    def requirements(self) -> dict[str, Array]:
        return {"`low` below `high`": self.low < self.high}

    def density(self, x: Array) -> Array:
        return jnp.zeros(x.shape) - jnp.log(self.high - self.low)

    def tails(self, x: Array) -> Tails:
        width = self.high - self.low
        return jnp.log((x - self.low) / width), jnp.log((self.high - x) / width)

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.low + (self.high - self.low) * jax.random.uniform(key, shape)

    def moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, (self.high - self.low) ** 2 / 12


class Beta(Distribution):
    """Beta distribution with mean `concentration1 / (concentration1 + concentration0)`."""

    domains: ClassVar = {"concentration1": supports.positive, "concentration0": supports.positive}
    support = supports.unit_interval

    def __init__(self, concentration1: Array, concentration0: Array) -> None:
        self.concentration1 = parameter(concentration1)
        self.concentration0 = parameter(concentration0)

    def density(self, x: Array) -> Array:
        a, b = self.concentration1, self.concentration0
        return restrict(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b), self.valid())

    def tails(self, x: Array) -> Tails:
        return beta_tails(self.concentration1, self.concentration0, jnp.log(x) - jnp.log1p(-x))

    def draw(self, key: Array, shape: Shape) -> Array:
        pair = jnp.stack(
            [jnp.broadcast_to(a, shape) for a in (self.concentration1, self.concentration0)]
        )
        first, second = log_gamma(key, pair, pair.shape)
        # At either end, a small concentration has an infinite density.
        return jnp.minimum(
            off_zero(jax.nn.sigmoid(first - second)), 1 - jnp.finfo(first.dtype).epsneg
        )

    def moments(self) -> tuple[Array, Array]:
        total = self.concentration1 + self.concentration0
        mean = self.concentration1 / total
        return mean, mean * (1 - mean) / (total + 1)
