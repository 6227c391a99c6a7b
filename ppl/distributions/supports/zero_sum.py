"""Linear subspaces on which sums vanish, and bijections on to them that keep volume."""

from dataclasses import dataclass, field

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from ppl.arrays import Array, Ints, Shape
from ppl.distributions.special import namespace
from ppl.distributions.supports.base import Support, tolerance


@register_dataclass
@dataclass(frozen=True)
class ZeroSum(Support):
    """Arrays that sum to zero along each of their last `axes` axes."""

    axes: int = field(default=1, metadata={"static": True})

    @property
    def event_ndim(self) -> int:
        return self.axes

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
class ZeroSumGroups(Support):
    """Vectors that sum to zero within each group. An element that is alone in its group is 0."""

    labels: tuple[int, ...] = field(metadata={"static": True})
    """Each element's group. Groups are numbered from 0, without gaps."""
    event_ndim = 1

    def contains(self, x: Array) -> Array:
        return (abs(self.totals(x)) <= tolerance(x) * self.totals(abs(x))).all(-1)

    def totals(self, x: Array) -> Array:
        """The sum over each group."""
        labels = np.array(self.labels)
        zeros = np.zeros((*x.shape[:-1], labels.max() + 1))
        if namespace(x) is jnp:
            return jnp.asarray(zeros, x.dtype).at[..., labels].add(x)
        np.add.at(zeros.T, labels, x.T)
        return zeros

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - max(self.labels) - 1)

    def varies(self, shape: Shape) -> Array:
        labels, sizes, _, _ = self._layout()
        return np.broadcast_to(sizes[labels] > 1, shape)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        # Each group has the reflection of `ZeroSum`, with one member in the role of the last.
        labels, sizes, anchors, others = self._layout()
        x = jnp.zeros((*free.shape[:-1], len(labels))).at[..., others].set(free)
        shares = 1 / (sizes + sizes**0.5)[labels]
        shares[anchors] = sizes**-0.5
        return x - self.totals(x)[..., labels] * shares, 0.0

    def unconstrain(self, x: Array) -> Array:
        labels, sizes, anchors, others = self._layout()
        return x[..., others] - (x[..., anchors] / (1 + sizes**0.5))[..., labels[others]]

    def _layout(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The labels, each group's size and first member, and the remaining elements."""
        labels = np.array(self.labels)
        _, anchors, sizes = np.unique(labels, return_index=True, return_counts=True)
        return labels, sizes, anchors, np.delete(np.arange(len(labels)), anchors)

    def __str__(self) -> str:
        return "summing to zero on each connected component"
