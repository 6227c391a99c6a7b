"""Sets of numbers, and their bijections from unconstrained space."""

from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from ppl.arrays import Array
from ppl.distributions.special import namespace
from ppl.distributions.supports.base import Support, show_bound, total_slope


@register_dataclass
@dataclass(frozen=True)
class Real(Support):
    @property
    def bounds(self) -> tuple[Array, Array]:
        return -np.inf, np.inf

    def contains(self, x: Array) -> Array:
        return True

    def constrain(self, free: Array) -> tuple[Array, Array]:
        return free, 0.0

    def unconstrain(self, x: Array) -> Array:
        return x

    def __str__(self) -> str:
        return "finite"


@register_dataclass
@dataclass(frozen=True)
class GreaterThan(Support):
    low: Array
    inclusive: bool = field(default=False, metadata={"static": True})

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.low, np.inf

    def contains(self, x: Array) -> Array:
        return x >= self.low if self.inclusive else x > self.low

    def constrain(self, free: Array) -> tuple[Array, Array]:
        x = self.low + jnp.exp(free)
        return x, total_slope(free, x > self.low) if self.inclusive else jnp.sum(free)

    def unconstrain(self, x: Array) -> Array:
        return jnp.log(x - self.low)

    def __str__(self) -> str:
        return f"{'at least' if self.inclusive else 'above'} {show_bound(self.low)}"


@register_dataclass
@dataclass(frozen=True)
class Interval(Support):
    low: Array
    high: Array

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.low, self.high

    def contains(self, x: Array) -> Array:
        return (x >= self.low) & (x <= self.high)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        width = self.high - self.low
        x = self.low + width * jax.nn.sigmoid(free)
        return x, total_slope(_log_sigmoid_slope(free, width), (x > self.low) & (x < self.high))

    def unconstrain(self, x: Array) -> Array:
        return jnp.log(x - self.low) - jnp.log(self.high - x)

    def __str__(self) -> str:
        return f"between {show_bound(self.low)} and {show_bound(self.high)}"


@register_dataclass
@dataclass(frozen=True)
class Range(Interval):
    """An interval in which each element's bounds may be infinite."""

    def constrain(self, free: Array) -> tuple[Array, Array]:
        has_low, has_high, low, high = _finite_parts(self.low, self.high)
        both, neither = has_low & has_high, ~(has_low | has_high)
        width = jnp.where(both, high - low, 1.0)
        log_gap = jnp.where(both | neither, 0.0, jnp.where(has_low, free, -free))
        one_sided = jnp.where(has_low, low + jnp.exp(log_gap), high - jnp.exp(log_gap))
        x = jnp.where(both, low + width * jax.nn.sigmoid(free), one_sided)
        log_slope = jnp.where(both, _log_sigmoid_slope(free, width), log_gap)
        x = jnp.where(neither, free, x)
        return x, total_slope(log_slope, (x > self.low) & (x < self.high))

    def unconstrain(self, x: Array) -> Array:
        has_low, has_high, low, high = _finite_parts(self.low, self.high)
        above, below = jnp.where(has_low, x - low, 1.0), jnp.where(has_high, high - x, 1.0)
        return jnp.where(has_low | has_high, jnp.log(above) - jnp.log(below), x)


@register_dataclass
@dataclass(frozen=True)
class PositiveProbability(Support):
    def contains(self, x: Array) -> Array:
        return (x > 0) & (x <= 1)

    def __str__(self) -> str:
        return "above 0 and at most 1"


@register_dataclass
@dataclass(frozen=True)
class ExtendedReal(Support):
    finite: ClassVar[bool] = False

    def contains(self, x: Array) -> Array:
        return x >= -np.inf

    def __str__(self) -> str:
        return "a number or an infinity"


@register_dataclass
@dataclass(frozen=True)
class Integers(Support):
    """Whole numbers. On the unconstrained scale, `k` stands for every point from `k` to `k + 1`."""

    low: Array
    high: Array
    discrete: ClassVar[bool] = True

    @property
    def bounds(self) -> tuple[Array, Array]:
        return self.low, self.high

    def contains(self, x: Array) -> Array:
        return (x >= self.low) & (x <= self.high) & (namespace(x).floor(x) == x)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        return jnp.floor(free).astype(int), 0.0

    def unconstrain(self, x: Array) -> Array:
        return x.astype(float)

    def __str__(self) -> str:
        return f"a whole number from {show_bound(self.low)} to {show_bound(self.high)}"


def between(low: Array, high: Array, discrete: bool = False) -> Support:
    """The simplest support that has these bounds, and includes them."""
    if discrete:
        return Integers(low, high)
    if namespace(low, high) is np:
        if np.all(low == -np.inf) and np.all(high == np.inf):
            return real
        if np.isfinite(low).all() and np.all(high == np.inf):
            return GreaterThan(low, inclusive=True)
        if np.isfinite(low).all() and np.isfinite(high).all():
            return Interval(low, high)
    return Range(low, high)


def inner_point(support: Support) -> Array:
    """A point of a set of numbers, to stand in for those at which a formula would give NaN."""
    xp = namespace(*support.bounds)
    if support.discrete:
        return xp.clip(0.0, *support.bounds)
    has_low, has_high, low, high = _finite_parts(*support.bounds)
    return xp.where(has_low == has_high, (low + high) / 2, xp.where(has_low, low + 1, high - 1))


def _finite_parts(low: Array, high: Array) -> tuple[Array, Array, Array, Array]:
    """Whether each bound is finite, and the bounds with 0 for an infinity."""
    xp = namespace(low, high)
    has_low, has_high = ~xp.isinf(low), ~xp.isinf(high)
    return has_low, has_high, xp.where(has_low, low, 0.0), xp.where(has_high, high, 0.0)


def _log_sigmoid_slope(free: Array, width: Array) -> Array:
    return jnp.log(width) - jax.nn.softplus(free) - jax.nn.softplus(-free)


real = Real()
extended_real = ExtendedReal()
positive = GreaterThan(0.0)
nonnegative = GreaterThan(0.0, inclusive=True)
unit_interval = Interval(0.0, 1.0)
counts = Integers(0.0, np.inf)
integers = Integers(-np.inf, np.inf)
