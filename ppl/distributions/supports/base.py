"""What every support has."""

from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape


class Support:
    """A set of values. It is a pytree whose leaves are its bounds, which may depend on latents."""

    discrete: ClassVar[bool] = False
    finite: ClassVar[bool] = True
    """Whether an infinite value is a fault, whatever `contains` says of it."""

    @property
    def event_ndim(self) -> int:
        """How many trailing axes `contains` takes together."""
        return 0

    @property
    def bounds(self) -> tuple[Array, Array]:
        """The ends of a set of numbers, which may be infinite."""
        raise ValueError(f"{type(self).__name__} is not a set of numbers between two bounds.")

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

    def varies(self, shape: Shape) -> Array:
        """Whether each element of a value can change, as those that the set fixes cannot."""
        return np.ones(shape, bool)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        """The value at unconstrained coordinates, and the log Jacobian of the whole map."""
        raise NotImplementedError

    def unconstrain(self, x: Array) -> Array:
        raise NotImplementedError


def show_bound(value: Array) -> str:
    return f"{float(value):g}" if np.ndim(value) == 0 else "its bound"


def tolerance(x: Array) -> float:
    """How far rounding may take `x` from an equation that it should satisfy, relatively."""
    return 1e-3 if x.dtype == np.float32 else 1e-5


def total_slope(log_slopes: Array, inside: Array) -> Array:
    """A log Jacobian that rejects a value which has rounded on to a bound: no step leads back.

    It stays finite, so that an infinite density there still shows, and is reported.
    """
    return jnp.sum(jnp.where(inside, log_slopes, -1e30))
