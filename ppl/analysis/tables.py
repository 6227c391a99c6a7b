"""Work on rows that were looked up in a small table, done on the table instead.

`cholesky(covariances[z])` factorises a matrix for each row of data, and
`cholesky(covariances)[z]` one for each component.
"""

import math
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from ppl.analysis.dependence import ELEMENTWISE
from ppl.arrays import Array
from ppl.model import graph
from ppl.model.graph import Node, Var
from ppl.model.target import Target, Term

_FACTORISING = {"cholesky", "triangular_solve"}
_WORTH_MOVING = {*_FACTORISING, "reduce_and"}
"""Others stay: an entry of the table that no row uses could spoil their gradient."""


class _LookUp(NamedTuple):
    table: Var
    """With as many axes as the rows: the first runs over its entries, and the other leading ones
    have length 1. An operation's own axes then keep their numbers."""
    gather: Node

    @property
    def places(self) -> Var:
        return self.gather.inputs[1]

    @property
    def leading(self) -> int:
        return len(self.places.shape) - 1


def with_late_look_ups(target: Target) -> Target:
    return Target(target.sites, tuple(map(_rewritten, target.terms)))


def _rewritten(term: Term) -> Term:
    tree, changes = (term.total, term.gaussian, term.law), {}
    known: dict[Var, _LookUp] = {}
    for node in graph.ancestors(jax.tree.leaves(tree)):
        if found := _of_rows(node) if node.name == "gather" else _on_table(node, known):
            known[node.outputs[0]] = found
            if node.name in _WORTH_MOVING:
                changes[node.outputs[0]] = _look_up(found)
    if not (changes and term.total):
        return term
    total, gaussian, law = graph.substitute(tree, changes)
    cost = graph.count_operations([total])
    return replace(
        term, total=total, log_density=itemgetter(total), cost=cost, gaussian=gaussian, law=law
    )


def _numbers(leading: int, ndim: int) -> jax.lax.GatherDimensionNumbers:
    return jax.lax.GatherDimensionNumbers(tuple(range(leading, ndim)), (0,), (0,))


def _of_rows(node: Node) -> _LookUp | None:
    """For `table[index]`, where that repeats the table's entries."""
    (table, index), (rows,) = node.inputs, node.outputs
    leading, entry = len(index.shape) - 1, table.shape[1:]
    plain = node.params["dimension_numbers"] == _numbers(leading, len(rows.shape))
    fills = node.params["mode"] == jax.lax.GatherScatterMode.FILL_OR_DROP
    if fills or not (plain and entry and rows.shape[leading:] == entry and rows.size > table.size):
        return None
    shape = table.shape[:1] + (1,) * (leading - 1) + entry
    return _LookUp(graph.extend(lambda x: x.reshape(shape), table), node)


def _on_table(node: Node, known: dict[Var, _LookUp]) -> _LookUp | None:
    """The node applied to the tables, if it treats all rows alike and each by itself."""
    found = [known[var] for var in node.inputs if var in known]
    if not found or any(other.places is not found[0].places for other in found):
        return None
    leading, params = found[0].leading, node.params
    if node.name == "transpose":
        by_row = tuple(params["permutation"][:leading]) == tuple(range(leading))
    elif node.name == "rev" or node.name.startswith("reduce_"):
        by_row = min(params.get("axes") or params.get("dimensions") or [0]) >= leading
    elif node.name == "broadcast_in_dim":
        return _with_new_axes(node, found[0])
    else:
        by_row = node.name in ELEMENTWISE or (
            node.name in _FACTORISING and len(node.outputs[0].shape) >= leading + 2
        )
    inputs = [known[v].table if v in known else _shared(v, found[0]) for v in node.inputs]
    if not by_row or not all(inputs):
        return None
    return found[0]._replace(table=graph.extend(node.apply, *inputs)[0])


def _with_new_axes(node: Node, rows: _LookUp) -> _LookUp | None:
    axes, shape, leading = node.params["broadcast_dimensions"], node.params["shape"], rows.leading
    if tuple(axes[:leading]) != tuple(range(leading)) or shape[:leading] != rows.places.shape[:-1]:
        return None
    shape = rows.table.shape[:leading] + shape[leading:]
    table = graph.extend(lambda x: jax.lax.broadcast_in_dim(x, shape, axes), rows.table)
    return rows._replace(table=table)


def _shared(var: Var, rows: _LookUp) -> Var | None:
    """An operand that is the same for every row, as it is for every entry of the table."""
    leading = rows.leading
    if not var.shape:
        return var
    if var.reads:
        return var if math.prod(var.shape[:leading]) == 1 else None
    first = var.value[(slice(1),) * leading]
    shape = rows.table.shape[:leading] + var.shape[leading:]
    alike = np.array_equal(var.value, np.broadcast_to(first, var.shape), equal_nan=True)
    return graph.constant(np.broadcast_to(first, shape), var.dtype) if alike else None


def _look_up(rows: _LookUp) -> Var:
    entry = rows.table.shape[rows.leading :]

    def gather(table: Array, index: Array) -> Array:
        numbers = _numbers(rows.leading, len(table.shape))
        table = table.reshape(len(table), *entry)
        return jax.lax.gather(table, index, numbers, (1, *entry), mode=rows.gather.params["mode"])

    return graph.extend(gather, rows.table, rows.places)
