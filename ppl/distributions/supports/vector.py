"""Sets of vectors along the last axis, and their bijections from unconstrained space."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from ppl.arrays import Array, Shape
from ppl.distributions.supports.base import Support, show_bound, tolerance, total_slope
from ppl.distributions.supports.scalar import Range, counts
from ppl.distributions.supports.zero_sum import ZeroSum


@register_dataclass
@dataclass(frozen=True)
class Tallies(Support):
    """Counts that sum to `total` along the last axis. The last one follows from the others."""

    total: Array
    event_ndim = 1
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
        return f"counts that sum to {show_bound(self.total)}"


@register_dataclass
@dataclass(frozen=True)
class Simplex(Support):
    """Probabilities that sum to 1 along the last axis. Volume is that of all but the last."""

    event_ndim = 1

    def contains(self, x: Array) -> Array:
        return (x >= 0).all(-1) & (abs(x.sum(-1) - 1) < tolerance(x))

    def free_shape(self, shape: Shape) -> Shape:
        return ZeroSum().free_shape(shape)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        # Centred log ratios treat every outcome alike, where stick breaking would not.
        logs = jax.nn.log_softmax(ZeroSum().constrain(free)[0])
        size = logs.shape[-1]
        x = jnp.exp(logs)
        return x, total_slope(logs + float(np.log(size)) / (2 * size), x > 0)

    def unconstrain(self, x: Array) -> Array:
        logs = jnp.log(x)
        return ZeroSum().unconstrain(logs - logs.mean(-1, keepdims=True))

    def __str__(self) -> str:
        return "probabilities that sum to 1"


@register_dataclass
@dataclass(frozen=True)
class LogWeights(Support):
    """Logs of weights along the last axis, of which some may be zero."""

    finite: ClassVar[bool] = False
    event_ndim = 1

    def contains(self, x: Array) -> Array:
        return abs(x.max(-1)) < np.inf

    def __str__(self) -> str:
        return "logs of finite weights that are not all zero"


@register_dataclass
@dataclass(frozen=True)
class Increasing(Support):
    """Vectors that increase strictly, with each element between its own bounds."""

    low: Array = -np.inf
    high: Array = np.inf
    event_ndim = 1

    def contains(self, x: Array) -> Array:
        return (x[..., 1:] > x[..., :-1]).all(-1) & Range(self.low, self.high).contains(x).all(-1)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        def place(previous: Array, column: Array) -> tuple[Array, Array]:
            free, low, high = column
            x, log_slope = Range(jnp.maximum(previous, low), high).constrain(free)
            return x, (x, log_slope)

        low, high, offset = self._room(free.shape)
        columns = [jnp.moveaxis(part, -1, 0) for part in (free - offset, low, high)]
        x, log_slopes = jax.lax.scan(place, jnp.full(free.shape[:-1], -jnp.inf, float), columns)[1]
        return jnp.moveaxis(x, 0, -1), jnp.sum(log_slopes)

    def unconstrain(self, x: Array) -> Array:
        low, high, offset = self._room(x.shape)
        previous = jnp.concatenate([low[..., :1], x[..., :-1]], -1)
        return Range(jnp.maximum(previous, low), high).unconstrain(x) + offset

    def _room(self, shape: Shape) -> tuple[Array, Array, Array]:
        """Bounds that leave room for later elements, and a shift that spaces elements evenly."""
        low, high = (jnp.broadcast_to(jnp.asarray(b, float), shape) for b in (self.low, self.high))
        if np.shape(self.high)[-1:] not in ((), (1,)):
            high = jax.lax.cummin(high, len(shape) - 1, reverse=True)
        return low, high, jnp.where(high < jnp.inf, np.log(np.arange(shape[-1], 0, -1)), 0.0)

    def __str__(self) -> str:
        if np.all(self.low == -np.inf) and np.all(self.high == np.inf):
            return "increasing"
        return f"increasing, and {Range(self.low, self.high)}"


simplex = Simplex()
log_weights = LogWeights()
increasing = Increasing()
