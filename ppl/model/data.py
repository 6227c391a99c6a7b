"""Data as users bring it, turned into the read-only arrays that a model function sees."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import is_traced
from ppl.errors import ModelError, quoted

ALIGNMENT = 64  # XLA reads an array so aligned in place, where it would copy any other.


class Data(np.ndarray):
    """A NumPy array that can also be indexed by, and multiplied with, traced values."""

    def __getitem__(self, index: Any) -> Any:
        if is_traced(index):
            return jnp.asarray(self.view(np.ndarray))[index]
        return super().__getitem__(index)

    def dot(self, other: Any, out: Any = None) -> Any:
        return jnp.dot(self, other) if is_traced(other) else super().dot(other, out)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if array.ndim == 0 else super().__array_wrap__(array, context)


class Dataset:
    """The arguments of a model function, and the labels of its dimensions."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        named: Mapping[str, Any],
        coords: Mapping[str, Any],
        index: Mapping[str, str],
    ) -> None:
        self._function, self._index = function, dict(index)
        self._signature = signature = inspect.signature(function)
        try:
            bound = signature.bind(*args, **named).arguments
        except TypeError as error:
            wanted = quoted(signature.parameters, most=20)
            raise ModelError(f"The data do not fit a model that takes {wanted}: {error}.") from None
        self._declared = {n for n, p in signature.parameters.items() if p.kind is not p.VAR_KEYWORD}
        given = {name: value for name, value in bound.items() if name in self._declared} | {**named}
        if unknown := index.keys() - given.keys():
            raise ModelError(f"`index` names {quoted(sorted(unknown))}, which is not in the data.")
        self.coords = {dim: _labels(dim, labels) for dim, labels in coords.items()}
        for dim in set(index.values()) - coords.keys():
            self.coords[dim] = _levels([given[name] for name in index if index[name] == dim])
        self.arguments = self._clean(given)

    def replace(self, given: Mapping[str, Any]) -> "Dataset":
        """Other values for some arguments, with labels coded as before."""
        if unknown := given.keys() - self.arguments.keys() - self._declared:
            raise ModelError(
                f"The model has no data named {quoted(sorted(unknown))}; "
                f"it has {quoted(self.arguments, most=20)}."
            )
        other = copy.copy(self)
        other.arguments = self.arguments | self._clean(given)
        return other

    def call(self) -> None:
        """Run the model function on the data."""
        bound, extra = self._signature.bind_partial(), dict(self.arguments)
        bound.arguments.update({name: extra.pop(name) for name in self._declared & extra.keys()})
        self._function(*bound.args, **bound.kwargs, **extra)

    def arrays(self) -> dict[str, np.ndarray]:
        """Every array among the arguments, by the name that the user knows it by."""
        return {
            name + jax.tree_util.keystr(path): leaf
            for name, value in self.arguments.items()
            for path, leaf in jax.tree.leaves_with_path(value)
            if isinstance(leaf, np.ndarray)
        }

    def _clean(self, given: Mapping[str, Any]) -> dict[str, Any]:
        _check_alignment(given)
        coded = {
            name: _encode(name, value, self._index[name], self.coords[self._index[name]])
            for name, value in given.items()
            if name in self._index
        }
        return {name: as_data(value) for name, value in {**given, **coded}.items()}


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
    if np.ma.is_masked(value):
        return np.ma.filled(value.astype(float), np.nan)
    array = np.asarray(value)
    if array.dtype == np.uint64 and array.max(initial=0) > np.iinfo(np.int64).max:
        return array.astype(float)
    if array.dtype != object:
        return array
    import pandas as pd

    missing = pd.isna(array)
    if any(isinstance(item, str | bytes) for item in array[~missing]):
        return array
    filled = np.array(np.where(missing, np.nan, array).tolist())
    return filled if filled.dtype.kind in "biuf" else array


def _is_rectangular(items: list[Any]) -> bool:
    try:
        np.shape(items)
    except ValueError:
        return False
    return not any(isinstance(item, dict) for item in items)


def _check_alignment(given: Mapping[str, Any]) -> None:
    """Rows are paired by position, so pandas indexes of one length must not say otherwise."""
    first: dict[int, str] = {}
    for name, value in given.items():
        if hasattr(value, "iloc"):
            other = first.setdefault(len(value), name)
            if not value.index.equals(given[other].index):
                raise ModelError(
                    f"`{other}` and `{name}` have the same length and different indexes. Align "
                    "them, or pass `.to_numpy()` to pair their rows by position."
                )


def _labels(dim: str, labels: Any) -> list[Any]:
    result = labels.to_list() if hasattr(labels, "to_list") else list(labels)
    result = [label.item() if isinstance(label, np.number | np.str_) else label for label in result]
    if len(set(result)) < len(result):
        raise ModelError(f"The labels of `{dim}` in `coords` repeat.")
    return result


def _levels(columns: list[Any]) -> list[Any]:
    """A categorical column's own categories, or else the sorted labels that occur."""
    import pandas as pd

    levels = pd.Index([])
    for column in columns:
        flat = column if isinstance(column, pd.Series | pd.Categorical) else np.ravel(column)
        found = pd.Categorical(flat).categories
        levels = levels.union(found) if len(levels) else found
    return levels.to_list()


def _encode(name: str, column: Any, dim: str, labels: list[Any]) -> np.ndarray:
    import pandas as pd

    values = as_array(column)
    codes = pd.Index(labels).get_indexer(values.ravel())
    if (codes < 0).any():
        row = int(np.argmax(codes < 0))
        label = values.ravel()[row : row + 1].tolist()[0]
        fault = "a missing label" if pd.isna(label) else f"{label!r}, not a label of `{dim}`,"
        raise ModelError(f"`{name}` has {fault} at row {row}.")
    return codes.reshape(values.shape)
