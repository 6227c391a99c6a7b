"""Array types and small NumPy helpers that every layer shares."""

from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A JAX array, a tracer, a NumPy array or a Python number."""
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Shape: TypeAlias = tuple[int, ...]
Values: TypeAlias = dict[str, Array]
"""The values of sites on their natural scale, by name."""


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`arange(start, start + count)` for each pair, end to end."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """`np.unique(keys, return_inverse=True)`, without sorting where the keys lie close together."""
    if len(keys) == 0 or int(keys.max()) - int(keys.min()) > 4 * len(keys):
        return np.unique(keys, return_inverse=True)
    low = keys.min()
    present = np.bincount(keys - low) > 0
    return np.flatnonzero(present) + low, (np.cumsum(present) - 1)[keys - low]


def entry_rows(matrix: Any) -> Ints:
    """The row of each stored entry of a CSR matrix."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def to_host(tree: Any) -> Any:
    """NumPy arrays, which keep their precision outside JAX's 64-bit scope. Tracers stay."""
    return tree if is_traced(tree) else jax.tree.map(lambda x: np.asarray(x)[()], tree)


def same_numbers(a: Any, b: Any) -> bool:
    """Whether both are NumPy numbers or arrays of them, and are equal, NaN included."""
    numeric = all(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf" for x in (a, b))
    return numeric and np.array_equal(a, b, equal_nan=True)
