"""Densities and traces, by arviz-plots."""

import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ppl.errors import ModelError, check_names
from ppl.results.draws import Draws
from ppl.results.tree import Tree

MOST_CHAINS = 8


def optional(module: str) -> ModuleType:
    """A module of the `plot` extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'Drawing needs `{error.name}`. Install the `plot` extra: pip install ".[plot]".'
        ) from error


def plot_draws(fit: Draws, wanted: Sequence[str], rows: int, diverging: Any, options: Any) -> Any:
    """`wanted` has sites, or single elements as the summary names them."""
    plots, matplotlib = optional("arviz_plots"), optional("matplotlib")
    from arviz_base.labels import MapLabeller

    groups = [_elements(fit, name) for name in wanted]
    chosen = {name: x[:MOST_CHAINS] for name, x in _share(groups, rows)}
    # A density needs finite draws that differ.
    shown = {name: x for name, x in chosen.items() if np.isfinite(x).all() and x.min() < x.max()}
    if not shown:
        raise ModelError("There is nothing to plot: no element of these sites varies.")
    tree = Tree(())
    names: dict[Any, Any] = {f"row{k}": name for k, name in enumerate(shown)}
    for key, name in names.items():
        tree.add_entries("posterior", key, shown[name] + 0, {})
    if diverging is not None:
        tree.add_entries("sample_stats", "diverging", diverging[:MOST_CHAINS], {})
    figure = {"figsize": (10, 0.5 + 1.3 * len(shown)), "layout": "constrained"}
    defaults = {
        "backend": "matplotlib",
        "compact": False,
        "labeller": MapLabeller(var_name_map=names),
        "figure_kwargs": figure,
        "visuals": {"trace": {"width": 0.5, "alpha": 0.7}},
    }
    with matplotlib.rc_context({"text.parse_math": False}):  # A `$` in a label is a dollar.
        collection = plots.plot_trace_dist(tree.build(), **defaults | options)
    if len(shown) < (total := sum(map(len, groups))) and collection.backend == "matplotlib":
        collection.viz["figure"].item().suptitle(f"{len(shown)} of {total:,} elements")
    return collection


def _elements(fit: Draws, name: str) -> list[tuple[str, np.ndarray]]:
    for site in [name] if name in fit else [s for s in fit if str(name).startswith(f"{s}[")]:
        pairs = zip(fit.row_names(site), np.moveaxis(fit.elements(site), 2, 0), strict=True)
        found = [pair for pair in pairs if name in (site, pair[0])]
        if found or name == site:
            return found
    check_names([name], list(fit), "The fit has no site or element")
    return []


def _share(groups: Sequence[Sequence[Any]], rows: int) -> list[Any]:
    """Up to `rows` items, shared evenly between the groups and evenly spaced within each."""
    counts = [0] * len(groups)
    by_size = sorted(range(len(groups)), key=lambda k: len(groups[k]))
    for rank, k in enumerate(by_size):
        counts[k] = min(len(groups[k]), -(-rows // (len(groups) - rank)))
        rows -= counts[k]
    pairs = zip(groups, counts, strict=True)
    return [group[k * len(group) // count] for group, count in pairs for k in range(count)]
