"""Data as users bring it, turned into the read-only arrays that a model function sees."""

from collections.abc import Callable
from contextvars import ContextVar
from decimal import Decimal
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.arrays import is_traced

ALIGNMENT = 64  # XLA reads an array so aligned in place, where it would copy any other.

on_statistic: ContextVar[Callable[[str, Any], Any]] = ContextVar(
    "on_statistic", default=lambda name, value: value
)
"""Sees, and may replace, each statistic that a model function takes of its data."""


def _statistic(name: str) -> Callable[..., Any]:
    def method(self: np.ndarray, *args: Any, **options: Any) -> Any:
        value = getattr(self.view(np.ndarray), name)(*args, **options)
        return on_statistic.get()(name, value.view(Data) if np.ndim(value) else value)

    return method


class Data(np.ndarray):
    """A NumPy array that can also be indexed by, and multiplied with, traced values."""

    mean, std, var, min, max = map(_statistic, ("mean", "std", "var", "min", "max"))  # type: ignore[assignment]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            raise TypeError(
                f"a data frame arrives as a matrix, so it has no column {index!r}. Pass the "
                "columns as separate arguments, or in a dict."
            )
        if is_traced(index):
            return jnp.asarray(self.view(np.ndarray))[index]
        return super().__getitem__(index)

    def dot(self, other: Any, out: Any = None) -> Any:
        return jnp.dot(self, other) if is_traced(other) else super().dot(other, out)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else super().__array_wrap__(array, context)


def as_data(value: Any) -> Any:
    """A private, read-only copy of each array in `value`, with numbers widened to 64 bits."""
    if type(value) is dict:
        return {name: as_data(item) for name, item in value.items()}
    if type(value) is tuple or (type(value) is list and not _is_rectangular(value)):
        return type(value)(map(as_data, value))
    if np.isscalar(value) or not (isinstance(value, list | range) or hasattr(value, "__array__")):
        return value
    array = as_array(value)
    dtype = {"f": np.float64, "i": np.int64, "u": np.int64}.get(array.dtype.kind)
    if dtype is None:
        own = array.copy()
    else:
        buffer = np.empty(8 * array.size + ALIGNMENT, np.uint8)
        start = -buffer.ctypes.data % ALIGNMENT
        own = buffer[start : start + 8 * array.size].view(dtype).reshape(array.shape)
        own[...] = array
    own.flags.writeable = False
    return own.view(Data)


def as_array(value: Any) -> np.ndarray:
    """A plain array, with NaN for masked and missing numbers."""
    if isinstance(value, list | tuple) and any(map(np.ma.isMaskedArray, value)):
        return np.array([as_array(row) for row in value])
    if np.ma.is_masked(value):
        return np.ma.filled(value.astype(float), np.nan)
    array = np.asarray(value)
    if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
        return array.astype(float)
    if array.dtype != object:
        return array
    import pandas as pd

    items = np.where(pd.isna(array), np.nan, array).ravel().tolist()
    if any(map(np.iterable, items)):
        return array
    filled = np.array([float(x) if isinstance(x, Decimal) else x for x in items])
    filled = filled.reshape(array.shape)
    return filled if filled.dtype.kind in "biuf" else array


def _is_rectangular(items: list[Any]) -> bool:
    try:
        np.shape(items)
    except ValueError:
        return False
    return not any(isinstance(item, dict) for item in items)
