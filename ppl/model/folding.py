"""NumPy versions of the primitives that models most often apply to constants.

Each has one result. A rule returns None for a case that it leaves to JAX.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **_: function(*args)


def _broadcast_in_dim(x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any) -> Any:
    sizes = dict(zip(broadcast_dimensions, np.shape(x), strict=True))
    return np.broadcast_to(np.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: Any, *, start_indices: Any, limit_indices: Any, strides: Any, **_: Any) -> Any:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _reshape(x: Any, *, new_sizes: Any, dimensions: Any, **_: Any) -> Any:
    return np.reshape(x if dimensions is None else np.transpose(x, dimensions), new_sizes)


def _iota(*, shape: Any, dimension: int, **_: Any) -> Any:
    count = np.arange(shape[dimension])
    return _broadcast_in_dim(count, shape=shape, broadcast_dimensions=[dimension])


def _select_n(which: Any, *cases: Any) -> Any:
    return np.select([which == k for k in range(1, len(cases))], cases[1:], cases[0])


def _on_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    """XLA has its own rules for dividing integers."""
    return lambda x, y, **_: function(x, y) if x.dtype.kind == "f" else None


def _convert(x: Any, *, new_dtype: Any, **_: Any) -> Any:
    """XLA saturates a float that an integer cannot hold."""
    exact = x.dtype.kind != "f" or np.dtype(new_dtype).kind == "f" or np.all((x >= 0) & (x < 128))
    return x.astype(new_dtype, copy=False) if exact else None


def _gather(x: Any, index: Any, *, dimension_numbers: Any, **_: Any) -> Any:
    """Only of single elements of a vector, all within it."""
    plain = x.ndim == 1 and dimension_numbers.collapsed_slice_dims == (0,)
    return x[index[..., 0]] if plain and np.all((index >= 0) & (index < len(x))) else None


NUMPY_RULES: dict[str, Callable[..., Any]] = {
    "abs": _plain(np.abs),
    "add": _plain(np.add),
    "and": _plain(np.bitwise_and),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": lambda *xs, dimension, **_: np.concatenate(xs, dimension),
    "convert_element_type": _convert,
    "div": _on_floats(np.divide),
    "eq": _plain(np.equal),
    "exp": _plain(np.exp),
    "floor": _plain(np.floor),
    "gather": _gather,
    "ge": _plain(np.greater_equal),
    "gt": _plain(np.greater),
    "integer_pow": lambda x, *, y, **_: x**y,
    "iota": _iota,
    "le": _plain(np.less_equal),
    "lgamma": lambda x, **_: scipy.special.gammaln(x) if np.all(x > 0) else None,
    "log": _plain(np.log),
    "lt": _plain(np.less),
    "max": _plain(np.maximum),
    "min": _plain(np.minimum),
    "mul": _plain(np.multiply),
    "ne": _plain(np.not_equal),
    "neg": _plain(np.negative),
    "not": _plain(np.invert),
    "or": _plain(np.bitwise_or),
    "reduce_and": lambda x, *, axes, **_: np.bitwise_and.reduce(x, tuple(axes)),
    "reduce_sum": lambda x, *, axes, **_: np.sum(x, tuple(axes)),
    "rem": _on_floats(np.fmod),
    "reshape": _reshape,
    "rev": lambda x, *, dimensions, **_: np.flip(x, dimensions),
    "select_n": _plain(_select_n),
    "slice": _slice,
    "sqrt": _plain(np.sqrt),
    "squeeze": lambda x, *, dimensions, **_: np.squeeze(x, tuple(dimensions)),
    "sub": _plain(np.subtract),
    "transpose": lambda x, *, permutation, **_: np.transpose(x, permutation),
}
