"""Linear subspaces on which sums vanish, and bijections on to them that keep volume."""

import math
from dataclasses import dataclass, field
from functools import partial, reduce

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from scipy import sparse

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

    def differences(self, shape: Shape) -> tuple[sparse.coo_array, float]:
        """A sparse basis of the flattened arrays, and the log of the volume that it spans."""
        sizes, count = shape[-self.axes :], math.prod(self.free_shape(shape))
        steps = [_differences(np.zeros(size, int)) for size in sizes]
        basis = _kron(sparse.eye_array(math.prod(shape[: -self.axes])), *steps)
        return basis, sum(count / (n - 1) * math.log(n) / 2 for n in sizes if n > 1)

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

    def differences(self, shape: Shape) -> tuple[sparse.coo_array, float]:
        """As for `ZeroSum`."""
        (labels, sizes, _, _), batch = self._layout(), math.prod(shape[:-1])
        return _kron(sparse.eye_array(batch), _differences(labels)), batch * np.log(sizes).sum() / 2

    def _layout(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The labels, each group's size and first member, and the remaining elements."""
        labels = np.array(self.labels)
        _, anchors, sizes = np.unique(labels, return_index=True, return_counts=True)
        return labels, sizes, anchors, np.delete(np.arange(len(labels)), anchors)

    def __str__(self) -> str:
        return "summing to zero on each connected component"


def _differences(labels: Ints) -> sparse.csc_array:
    """A column for each member of a group and the next."""
    order = np.argsort(labels, kind="stable")
    unit, pairs = sparse.eye_array(len(labels), format="csc"), np.diff(labels[order]) == 0
    return unit[:, order[:-1][pairs]] - unit[:, order[1:][pairs]]


def _kron(*matrices: sparse.sparray) -> sparse.coo_array:
    return reduce(partial(sparse.kron, format="coo"), matrices)
