"""The sets on which distributions live, and their bijections from unconstrained space."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from ppl.arrays import Array, Shape


class Support:
    """A set of values. It is a pytree whose leaves are its bounds, which may depend on latents."""

    discrete: ClassVar[bool] = False
    finite: ClassVar[bool] = True
    """Whether an infinite value is a fault, whatever `contains` says of it."""

    def contains(self, x: Array) -> Array:
        """Whether each element (each event, for a set of vectors) is in the set."""
        raise NotImplementedError

    def widened(self, unknown: Sequence[bool]) -> "Support":
        """A set that holds this one, whatever the bounds marked `unknown` turn out to be."""
        bounds, structure = jax.tree.flatten(self)
        widest = zip(bounds, unknown, (-np.inf, np.inf), strict=False)
        return jax.tree.unflatten(structure, [far if lost else b for b, lost, far in widest])

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained form of a value."""
        return shape

    def constrain(self, free: Array) -> tuple[Array, Array]:
        """The value at unconstrained coordinates, and the log Jacobian of the whole map."""
        raise NotImplementedError

    def unconstrain(self, x: Array) -> Array:
        raise NotImplementedError


@register_dataclass
@dataclass(frozen=True)
class Real(Support):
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

    def contains(self, x: Array) -> Array:
        return x >= self.low if self.inclusive else x > self.low

    def constrain(self, free: Array) -> tuple[Array, Array]:
        return self.low + jnp.exp(free), jnp.sum(free)

    def unconstrain(self, x: Array) -> Array:
        return jnp.log(x - self.low)

    def __str__(self) -> str:
        return f"{'at least' if self.inclusive else 'above'} {_bound(self.low)}"


@register_dataclass
@dataclass(frozen=True)
class Interval(Support):
    low: Array
    high: Array

    def contains(self, x: Array) -> Array:
        return (x >= self.low) & (x <= self.high)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        width = self.high - self.low
        log_slope = jnp.log(width) - jax.nn.softplus(free) - jax.nn.softplus(-free)
        return self.low + width * jax.nn.sigmoid(free), jnp.sum(log_slope)

    def unconstrain(self, x: Array) -> Array:
        return jnp.log(x - self.low) - jnp.log(self.high - x)

    def __str__(self) -> str:
        return f"between {_bound(self.low)} and {_bound(self.high)}"


@register_dataclass
@dataclass(frozen=True)
class Integers(Support):
    """Whole numbers. On the unconstrained scale, `k` stands for every point from `k` to `k + 1`."""

    low: Array
    high: Array
    discrete: ClassVar[bool] = True

    def contains(self, x: Array) -> Array:
        return (x >= self.low) & (x <= self.high) & (x % 1 == 0)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        return jnp.floor(free).astype(int), 0.0

    def unconstrain(self, x: Array) -> Array:
        return x.astype(float)

    def __str__(self) -> str:
        return f"a whole number from {_bound(self.low)} to {_bound(self.high)}"


@register_dataclass
@dataclass(frozen=True)
class Tallies(Support):
    """Counts that sum to `total` along the last axis. The last one follows from the others."""

    total: Array
    discrete: ClassVar[bool] = True

    def contains(self, x: Array) -> Array:
        return counts.contains(x).all(-1) & (x.sum(-1) == self.total)

    def widened(self, unknown: Sequence[bool]) -> Support:
        return counts if any(unknown) else self

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        head = jnp.floor(free)
        last = jnp.expand_dims(self.total - head.sum(-1), -1)
        return jnp.concatenate([head, last], -1).astype(int), 0.0

    def unconstrain(self, x: Array) -> Array:
        return x[..., :-1].astype(float)

    def __str__(self) -> str:
        return f"counts that sum to {_bound(self.total)}"


@register_dataclass
@dataclass(frozen=True)
class Simplex(Support):
    """Probabilities that sum to 1 along the last axis."""

    def contains(self, x: Array) -> Array:
        return (x >= 0).all(-1) & (abs(x.sum(-1) - 1) < 1e-5)

    def __str__(self) -> str:
        return "probabilities that sum to 1"


@register_dataclass
@dataclass(frozen=True)
class LogWeights(Support):
    """Logs of weights along the last axis, of which some may be zero."""

    finite: ClassVar[bool] = False

    def contains(self, x: Array) -> Array:
        return abs(x.max(-1)) < np.inf

    def __str__(self) -> str:
        return "logs of finite weights that are not all zero"


@register_dataclass
@dataclass(frozen=True)
class ZeroSum(Support):
    """Arrays that sum to zero along each of their last `axes` axes."""

    axes: int = field(default=1, metadata={"static": True})

    def contains(self, x: Array) -> Array:
        event = tuple(range(-self.axes, 0))
        slack = 1e-6 * abs(x).sum(event)
        excess = sum(abs(x.sum(axis, keepdims=True)).sum(event) for axis in event)
        return excess <= slack

    def free_shape(self, shape: Shape) -> Shape:
        return shape[: -self.axes] + tuple(size - 1 for size in shape[-self.axes :])

    def constrain(self, free: Array) -> tuple[Array, Array]:
        # A Householder reflection takes the last axis of R^n to the diagonal, and keeps volume.
        for axis in range(-self.axes, 0):
            size, total = free.shape[axis] + 1, free.sum(axis, keepdims=True)
            free = jnp.concatenate([free - total / (size + size**0.5), -total / size**0.5], axis)
        return free, 0.0

    def unconstrain(self, x: Array) -> Array:
        for axis in range(-self.axes, 0):
            head, last = jnp.split(x, [x.shape[axis] - 1], axis)
            x = head - last / (1 + x.shape[axis] ** 0.5)
        return x

    def __str__(self) -> str:
        return "summing to zero"


@register_dataclass
@dataclass(frozen=True)
class PositiveDefinite(Support):
    def contains(self, x: Array) -> Array:
        slack = 1e-6 * np.abs(x).max((-2, -1), keepdims=True)
        symmetric = np.all(np.abs(x - x.mT) <= slack, axis=(-2, -1))
        return symmetric & (np.linalg.eigvalsh(x)[..., 0] > 0)

    def __str__(self) -> str:
        return "symmetric and positive definite"


@register_dataclass
@dataclass(frozen=True)
class LowerTriangular(Support):
    def contains(self, x: Array) -> Array:
        positive = np.all(np.diagonal(x, axis1=-2, axis2=-1) > 0, axis=-1)
        return positive & np.all(np.triu(x, 1) == 0, axis=(-2, -1))

    def __str__(self) -> str:
        return "lower triangular with a positive diagonal"


def _bound(value: Array) -> str:
    return f"{float(value):g}" if np.ndim(value) == 0 else "its bound"


real = Real()
positive = GreaterThan(0.0)
nonnegative = GreaterThan(0.0, inclusive=True)
unit_interval = Interval(0.0, 1.0)
counts = Integers(0.0, np.inf)
integers = Integers(-np.inf, np.inf)
simplex = Simplex()
log_weights = LogWeights()
