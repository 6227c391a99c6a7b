"""Missing observations that nothing else reads leave the density, and are drawn afterwards."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array
from ppl.model import graph
from ppl.model.graph import Var
from ppl.model.recorder import Arrays, Statement


def mask_unread(
    statements: Sequence[Statement], found: list[Arrays]
) -> tuple[list[Arrays], set[str]]:
    """The statements' arrays with such observations masked, and the names of their sites."""
    masked, draws = set(), {}
    for number, (statement, arrays) in enumerate(zip(statements, found, strict=True)):
        gaps, others = statement.gaps, [a.log_densities for a in found if a is not arrays]
        if not (gaps and arrays.draw) or any(statement.name in v.reads for v in others if v):
            continue
        events = np.isnan(gaps.data).reshape(*arrays.log_densities.shape, -1)
        if np.array_equal(events.all(-1), events.any(-1)):
            found[number] = _mask(arrays, ~events.all(-1), gaps.stand_in())
            draws[arrays.value] = found[number].value
            masked.add(statement.name)
    # Deterministic sites see the draws.
    return [replace(a, value=graph.substitute(a.value, draws)) for a in found], masked


def _mask(arrays: Arrays, seen: np.ndarray, stand_in: np.ndarray) -> Arrays:
    unknown, rows = arrays.value, np.flatnonzero(seen)
    filled = graph.substitute(arrays, {unknown: graph.constant(stand_in, unknown.dtype)})

    def keep(x: Array) -> Array:
        return x.reshape(seen.size, *x.shape[seen.ndim :])[rows]

    names = "log_densities", "normalisers", "residual"
    kept = graph.extend(
        partial(jax.tree.map, keep), {name: getattr(filled, name) for name in names}
    )
    law = replace(filled.law, weight=graph.constant(seen, float))
    draw = arrays.draw
    if holes([draw]):
        # Where a covariate is missing too, nothing can be imputed. An integer would hide that.
        at_draw = graph.substitute(arrays.log_densities, {unknown: draw})
        draw = graph.extend(partial(_defined_only, np.flatnonzero(~seen)), draw, at_draw)
    return replace(filled, value=draw, law=law, **kept)


def _defined_only(rows: np.ndarray, draw: Array, log_densities: Array) -> Array:
    defined = jnp.ravel(log_densities)[rows, None] > -jnp.inf
    return jnp.where(defined, draw.reshape(len(rows), -1), jnp.nan).reshape(draw.shape)


def holes(outputs: Sequence[Var]) -> set[Var]:
    """The arrays of data behind `outputs` that hold NaN."""
    inputs = {var for node in graph.ancestors(outputs) for var in node.inputs if not var.reads}
    return {v for v in inputs if v.size > 1 and v.dtype.kind == "f" and np.isnan(v.value).any()}
