"""A graph at a known value of one input, simplified where that value is the same throughout.

With every label at `k`, `log(sigma[z])` becomes one logarithm and a broadcast.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.analysis.dependence import ELEMENTWISE
from ppl.arrays import Array
from ppl.model import graph
from ppl.model.graph import Node, Var


def specialise(tree: Any, source: Var, value: np.ndarray) -> Any:
    with np.errstate(all="ignore"):
        return graph.substitute(tree, {source: graph.constant(value, source.dtype)}, _simpler)


def _simpler(node: Node) -> Var | None:
    result, inputs = node.outputs[0], node.inputs
    if len(node.outputs) > 1 or result.size <= 1:
        return None
    if not result.reads:
        one = _one_value(result)
        return one and graph.constant(np.broadcast_to(one.value, result.shape), result.dtype)
    if node.name == "gather" and not inputs[1].reads:
        return _one_look_up(node)
    if node.name not in ELEMENTWISE:
        return None
    ones = [_one_value(var) for var in inputs]
    if node.name == "select_n" and ones[0] and not ones[0].reads:
        return inputs[1 + int(ones[0].value)]
    if all(ones):
        return graph.extend(lambda *x: jnp.broadcast_to(node.apply(*x)[0], result.shape), *ones)
    if node.name == "div" and ones[1] and result.dtype.kind == "f":
        return graph.extend(
            lambda x, y: jnp.broadcast_to(x * (1 / y), result.shape), inputs[0], ones[1]
        )
    return None


def _one_value(var: Var) -> Var | None:
    """A scalar that every element of `var` is known to equal."""
    if not var.reads:
        first = np.ravel(var.value[(slice(1),) * len(var.shape)])[0]
        return graph.constant(first, var.dtype) if np.all(var.value == first) else None
    if var.size == 1:
        return graph.extend(jnp.squeeze, var)
    if var.node and var.node.name in ("broadcast_in_dim", "reshape", "squeeze"):
        return _one_value(var.node.inputs[0])
    return None


def _one_look_up(node: Node) -> Var | None:
    table, places = node.inputs
    first = places.value[(slice(1),) * (len(places.shape) - 1)]
    if node.params["dimension_numbers"].operand_batching_dims or np.any(places.value != first):
        return None

    def look_up(table: Array) -> Array:
        return jnp.broadcast_to(node.apply(table, first)[0], node.outputs[0].shape)

    return graph.extend(look_up, table) if places.size > first.size else None
