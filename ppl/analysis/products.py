"""The graph evaluated for reverse-mode gradients, with its large constant maps as sparse products.

XLA's own gradient of `a[group]` is a scatter that waits for every addition to a group.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis.layout import Origins, product_axes, rearranged
from ppl.arrays import Array
from ppl.linalg.rows import multiply, take
from ppl.model.graph import Node, Point, Var

MIN_ROWS = 1000


class GradientPoint(Point):
    def _results(self, node: Node) -> list[Array]:
        (result, *_), find = node.outputs, _MAPS.get(node.name)
        if not (find and result.size >= MIN_ROWS and (found := find(node))):
            return super()._results(node)
        operand, matrix = found

        def forward(x: Array) -> Array:
            if node.name == "gather":  # A product would spread an infinite entry as NaN.
                return take(x, matrix.indices)
            return multiply(matrix, x)

        apply = jax.custom_vjp(forward)
        apply.defvjp(lambda x: (forward(x), None), lambda _, y: (multiply(matrix.T.tocsr(), y),))
        return [apply(jnp.ravel(self._operand(operand))).reshape(result.shape)]


def _selection(node: Node) -> tuple[Var, Any] | None:
    if not rearranged(node):
        return None
    table, places = node.inputs[0], Origins(node).numbers[0].ravel()
    if np.isnan(places).any() or table.size * 8 > len(places):
        return None
    entries = np.ones(len(places)), places.astype(int), np.arange(len(places) + 1)
    return table, sparse.csr_array(entries, (len(places), table.size))


def _design(node: Node) -> tuple[Var, Any] | None:
    (matrix, vector), (_, free, summed) = node.inputs, product_axes(node)[0]
    if matrix.reads or len(vector.shape) != 1 or not summed or matrix.dtype != vector.dtype:
        return None
    rows = np.transpose(matrix.value, [*free, *summed])
    return vector, sparse.csr_array(rows.reshape(math.prod(rows.shape[:-1]), -1))


_MAPS = {"gather": _selection, "dot_general": _design}
