"""The labels along a dimension, and the integer codes that a model function sees in their place."""

import datetime
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.arrays import Shape
from ppl.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd


def as_labels(dim: str, given: Any) -> list[Any]:
    """An entry of `coords`, as Python and pandas objects."""
    if isinstance(given, str | bytes | set | frozenset) or not np.iterable(given):
        raise ModelError(f"`coords` needs a list of labels for `{dim}`, in order, not {given!r}.")
    labels = [_plain(x) for x in (given.to_list() if hasattr(given, "to_list") else given)]
    try:
        distinct = set(labels)
    except TypeError:
        raise ModelError(f"The labels of `{dim}` in `coords` must be a flat list.") from None
    if len(distinct) < len(labels):
        raise ModelError(
            f"The labels of `{dim}` in `coords` repeat. Give each once; to code a column of "
            "labels, name it in `index`."
        )
    return labels


def levels(columns: Iterable[Any]) -> list[Any]:
    """A categorical column's categories, in its order, or else the sorted labels that occur."""
    import pandas as pd

    found: list[pd.Index] = []
    declared: list[Any] = []
    for column in columns:
        dtype = getattr(column, "dtype", None)
        # Only a pandas categorical and a polars enum have an order of their own.
        if isinstance(dtype, pd.CategoricalDtype) or type(dtype).__name__ == "Enum":
            declared += map(_plain, dtype.categories.to_list())  # type: ignore[union-attr]
        else:
            found.append(_flat(column)[0])
    others = _sorted(found[0].append(found[1:])) if found else []
    return list(dict.fromkeys([*declared, *others]))


def unseen(dim: str, columns: Iterable[Any], labels: Sequence[Any]) -> list[Any]:
    """The labels in `columns` that `dim` lacks, sorted. One that looks mistyped is refused."""
    known = as_index(labels)
    flat = [_flat(column)[0] for column in columns]
    absent = [values[known.get_indexer(values) < 0] for values in flat]
    new = _sorted(absent[0].append(absent[1:]))
    spellings = {_spelling(label): label for label in labels} if new else {}
    for label in new:
        if (spelling := _spelling(label)) in spellings:
            raise ModelError(
                f"{label!r} is not a label of `{dim}`, but {spellings[spelling]!r} is. Write it "
                "the same way, or, for a new label, add it to `coords`."
            )
    return new


def encode(name: str, column: Any, dim: str, labels: Sequence[Any]) -> np.ndarray:
    """Each entry's place among `labels`."""
    values, shape = _flat(column)
    codes, missing = as_index(labels).get_indexer(values), values.isna()
    if (faults := (codes < 0) | missing).any():
        row = int(np.argmax(faults))
        label = _plain(values[row])
        fault = "a missing label" if missing[row] else f"{label!r}, not a label of `{dim}`,"
        raise ModelError(f"`{name}` has {fault} at row {row}.")
    return codes.reshape(shape)


def as_index(labels: Any) -> "pd.Index":
    """One level, even for tuples. A date is its midnight, as pandas has it."""
    import pandas as pd

    index = pd.Index(labels, tupleize_cols=False)
    if index.dtype == object:
        index = index.infer_objects()
    return pd.DatetimeIndex(index) if index.inferred_type == "date" else index


def is_sorted(labels: Sequence[Any]) -> bool:
    return bool(as_index(labels).is_monotonic_increasing)


def _flat(column: Any) -> "tuple[pd.Index, Shape]":
    if isinstance(column, list | tuple) and all(isinstance(x, tuple) for x in column):
        return as_index(list(column)), (len(column),)
    if np.ma.is_masked(column):
        column = np.where(column.mask, None, column.data.astype(object))
    # Left to itself, NumPy would make text of a NaN among strings.
    values = np.asarray(column, object if isinstance(column, list | tuple) else None)
    return as_index(values.ravel()), values.shape


def _sorted(values: "pd.Index") -> list[Any]:
    import pandas as pd

    return [_plain(label) for label in pd.Categorical(values).categories.to_list()]


def _plain(label: Any) -> Any:
    if isinstance(label, np.datetime64 | np.timedelta64):
        return as_index([label])[0]
    return label.item() if getattr(label, "shape", None) == () else label


def _spelling(label: Any) -> str:
    """The same for labels that differ only in case, padding or type."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return " ".join(show(label).split()).casefold()


def show(label: Any) -> str:
    """A label in a table: a date without its midnight, and a tuple without its quotes."""
    if isinstance(label, tuple):
        return f"({', '.join(map(show, label))})"
    return str(label).removesuffix(" 00:00:00") if isinstance(label, datetime.date) else str(label)
