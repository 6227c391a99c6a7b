"""A model function with its arguments, and the checks that their rows and columns line up."""

import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from ppl.errors import ModelError, check_names, quoted, suggestion
from ppl.model import labels
from ppl.model.data import as_data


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
        if not callable(function):
            raise ModelError(f"A model is a function that calls `ppl.sample`, not {function!r}.")
        if not isinstance(index, Mapping) or not all(isinstance(d, str) for d in index.values()):
            raise ModelError(
                '`index` maps the name of an argument to the name of a dimension: {"g": "group"}.'
            )
        self._function, self._index = function, dict(index)
        self._signature = inspect.signature(function)
        parameters = self._signature.parameters.items()
        self._declared = [name for name, p in parameters if p.kind is not p.VAR_KEYWORD]
        given = self._bind(args, named)
        check_names(index, given, "`index` must name data, and the model has no argument")
        self.coords = _as_coords(coords)
        self._listed = set(self.coords)
        for dim, columns in self._label_columns(given).items():
            if dim not in coords:
                self.coords[dim] = labels.levels(columns)
        self.arguments: dict[str, Any] = {}
        self._rows: dict[str, dict[str, Any]] = {}  # The pandas indexes within each argument.
        self._columns: dict[str, list[Any]] = {}  # Those of each argument that was a data frame.
        self._take(given)

    def replace(
        self,
        given: Mapping[str, Any],
        coords: Mapping[str, Any] | None = None,
        *,
        new_groups: bool = False,
        discarded: Collection[str] = (),
    ) -> "Dataset":
        """Other values for some arguments. Labels keep their codes, and new ones come after them.

        A dimension that `coords` has listed gains labels only if `new_groups`. The rows of the
        `discarded` arguments need not line up with the new ones.
        """
        known = list(dict.fromkeys([*self._declared, *self.arguments]))
        check_names(given, known, "The model has no data named")
        other, listed = copy.copy(self), _as_coords(coords or {})
        other.coords, other._listed = self.coords | listed, self._listed | listed.keys()
        for name, dim in self._index.items():
            before = self.coords[dim]
            if name not in given and other.coords[dim][: len(before)] != before:
                raise ModelError(f"`{name}` holds labels of `{dim}`, so pass it with the new ones.")
        for dim, columns in self._label_columns(given).items():
            if dim not in listed and (new_groups or dim not in self._listed):
                other.coords[dim] = self.coords[dim] + labels.unseen(dim, columns, self.coords[dim])
        other._rows = {k: v for k, v in self._rows.items() if k not in {*given, *discarded}}
        other._take({name: self._in_order(name, value, listed) for name, value in given.items()})
        return other

    def call(self) -> None:
        """Run the model function on the data."""
        bound, extra = self._signature.bind_partial(), dict(self.arguments)
        bound.arguments.update({name: extra.pop(name) for name in self._declared if name in extra})
        self._function(*bound.args, **bound.kwargs, **extra)

    def arrays(self) -> dict[str, np.ndarray]:
        """Every array among the arguments, by the name that the user knows it by."""
        found = (pair for name, value in self.arguments.items() for pair in _leaves(name, value))
        return {name: leaf for name, leaf in found if isinstance(leaf, np.ndarray)}

    def advice(self) -> str:
        """What may be wrong with the data, for the end of a message about a failure."""
        names = [name for name, x in self.arrays().items() if x.dtype.kind not in "biuf"]
        return bool(names) * (
            f"\n{quoted(names)} holds text, dates or other objects. Convert them to numbers or, if "
            "they label groups, name the argument in `index`."
        )

    def _bind(self, args: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        try:
            bound = self._signature.bind(*args, **named).arguments
        except TypeError as error:
            wanted, stray = quoted(self._declared, most=20), named.keys() - self._declared
            guess = "".join(suggestion(name, self._declared) for name in sorted(stray))
            raise ModelError(
                f"The data do not fit a model that takes {wanted or 'none'}: {error}.{guess}"
            ) from None
        return {name: x for name, x in bound.items() if name in self._declared} | {**named}

    def _label_columns(self, given: Mapping[str, Any]) -> dict[str, list[Any]]:
        columns: dict[str, list[Any]] = {}
        for name, dim in self._index.items():
            if name in given:
                columns.setdefault(dim, []).append(given[name])
        return columns

    def _take(self, given: Mapping[str, Any]) -> None:
        rows = {
            name: {path: x.index for path, x in _leaves(name, value) if hasattr(x, "iloc")}
            for name, value in given.items()
        }
        _check_rows(_merged(rows), _merged(self._rows))
        coded = {
            name: labels.encode(name, given[name], dim, self.coords[dim])
            for name, dim in self._index.items()
            if name in given
        }
        self.arguments = self.arguments | {k: as_data(x) for k, x in {**given, **coded}.items()}
        self._rows = self._rows | rows
        frames = {name: list(x.columns) for name, x in given.items() if hasattr(x, "columns")}
        self._columns = {k: v for k, v in self._columns.items() if k not in given} | frames
        for name, index in _merged(rows).items():
            self._check_group_order(name, index)
        for name, columns in frames.items():
            self._check_column_order(name, columns)

    def _in_order(self, name: str, value: Any, listed: Mapping[str, list[Any]]) -> Any:
        """A data frame with its columns in the order of the frame that it replaces.

        One whose columns are newly `listed` as a dimension is meant to differ.
        """
        before, now = self._columns.get(name), list(getattr(value, "columns", ()))
        if not before or not now or now == before or now in listed.values():
            return value
        if set(now) == set(before) and len(now) == len(set(now)):
            return value[before]
        raise ModelError(
            f"`{name}` had the columns {quoted(before, 20)}, and now has {quoted(now, 20)}. Pass "
            "the same ones, the new ones as `coords`, or `.to_numpy()` to take them by position."
        )

    def _check_column_order(self, name: str, columns: list[Any]) -> None:
        orders = {dim: known for dim, known in self.coords.items() if set(known) == set(columns)}
        if orders and columns not in orders.values():
            raise ModelError(
                f"The columns of `{name}` are the labels of {quoted(orders)}, in another order. "
                "Reorder them, or pass them as `coords`."
            )

    def _check_group_order(self, name: str, index: Any) -> None:
        """Refuse a table with a row for each label, in another order than the codes'."""
        for dim, known in self.coords.items():
            columns = [self.arguments[key] for key, of in self._index.items() if of == dim]
            if len(known) != len(index) or any(x.shape[:1] == (len(known),) for x in columns):
                continue
            # Row numbers can look like the labels of a dimension that is merely counted.
            if (columns or index.dtype.kind != "i") and _is_shuffled(index, labels.as_index(known)):
                raise ModelError(
                    f"`{name}` is indexed by the labels of `{dim}`, but not in their order, which "
                    f"is {quoted(known, 4)}. Reindex it, or set the order with `coords`."
                )


def _as_coords(coords: Mapping[str, Any]) -> dict[str, list[Any]]:
    if not isinstance(coords, Mapping):
        raise ModelError(f"`coords` maps each dimension to its labels, and cannot be {coords!r}.")
    return {dim: labels.as_labels(dim, given) for dim, given in coords.items()}


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    def is_column(x: Any) -> bool:
        return isinstance(x, list) and bool(x) and np.isscalar(x[0])

    for path, leaf in jax.tree.leaves_with_path(value, is_leaf=is_column):
        yield name + jax.tree_util.keystr(path), leaf


def _merged(rows: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    return {path: index for within in rows.values() for path, index in within.items()}


def _check_rows(new: Mapping[str, Any], kept: Mapping[str, Any]) -> None:
    """Rows are paired by position, so pandas indexes of one length must not say otherwise."""
    first: dict[int, str] = {}
    for name, index in new.items():
        peer = first.setdefault(len(index), name)
        clashes = [] if index.equals(new[peer]) else [peer]
        clashes += [other for other, rows in kept.items() if _is_shuffled(index, rows)]
        if clashes:
            raise ModelError(
                f"`{clashes[0]}` and `{name}` have the same length and different indexes. Align "
                "them, or pass `.to_numpy()` to pair their rows by position."
            )


def _is_shuffled(index: Any, other: Any) -> bool:
    if len(index) != len(other) or index.equals(other):
        return False
    rows, others = index.to_list(), other.to_list()
    return rows != others and set(rows) == set(others)
