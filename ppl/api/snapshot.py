"""A run as plain data, which a fit and a checkpoint both hold. Old ones must stay readable."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl import storage
from ppl.api.journal import VERSION
from ppl.arrays import Values
from ppl.inference.recording import Draws, Sums


class Snapshot(NamedTuple):
    header: dict[str, Any]
    groups: dict[str, Values]
    """Named arrays with a row for each chain: values, tunings, starts and so on."""
    draws: Iterable[Draws] = ()
    """The draws so far, in stretches."""
    records: Iterable[Values] = ()
    """Likewise, what the current window of warm-up has recorded."""

    @property
    def sums(self) -> dict[str, Sums]:
        parts = [self.groups.get(f"sums.{field}", {}) for field in Sums._fields]
        return {name: Sums(*(part[name] for part in parts)) for name in parts[0]}


def sums_as_groups(sums: Mapping[str, Sums]) -> dict[str, Values]:
    return {f"sums.{f}": {name: getattr(x, f) for name, x in sums.items()} for f in Sums._fields}


def flatten(groups: Mapping[str, Values]) -> Values:
    return {f"{group}/{name}": x for group, arrays in groups.items() for name, x in arrays.items()}


def nest(flat: Values) -> dict[str, Values]:
    groups: dict[str, Values] = {}
    for path, array in flat.items():
        group, _, name = path.partition("/")
        groups.setdefault(group, {})[name] = array
    return groups


def as_draws(groups: Mapping[str, Values]) -> Draws:
    return Draws(*(groups.get(field, {}) for field in Draws._fields))


def as_state(header: Mapping[str, Any], groups: Mapping[str, Values]) -> Values:
    """The form of `Fit.state`."""
    shape = np.array([header["settings"]["chains"], header["drawn"]])
    text = np.frombuffer(json.dumps({**header, "version": VERSION}).encode(), np.uint8)
    return {"header": text, "shape": shape} | flatten(groups)


def from_state(state: Values) -> Snapshot:
    header = json.loads(state["header"].tobytes())
    storage.check_version(header["version"], VERSION, "The state of this fit's chains")
    return Snapshot(header, nest(state))


def named_leaves(tree: Any) -> Values:
    return {jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(tree)}


def with_leaves(like: Any, leaves: Values) -> Any:
    """A tree of the structure of `like`, from its named leaves."""
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[n] for n in named_leaves(like)])


def once_if_shared(rows: np.ndarray) -> np.ndarray:
    """Thousands of chains mostly share their tuning, and one row broadcasts to them all."""
    return rows[:1].copy() if np.all(rows == rows[:1]) else rows
