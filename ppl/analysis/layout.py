"""Which elements of a node's operands go to which elements of its result.

Elements are numbered by their position in the flattened array.
"""

import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.arrays import Array, Ints, Shape
from ppl.model.graph import Node, Var

_FIRST, _ALL = slice(1), slice(None)
REARRANGED = {
    **dict.fromkeys(("broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "tile"), _FIRST),
    **dict.fromkeys(("slice", "dynamic_slice", "gather", "split", "unstack"), _FIRST),
    **dict.fromkeys(("copy", "convert_element_type"), _FIRST),
    **dict.fromkeys(("concatenate", "stack", "pad"), _ALL),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
    "select_n": slice(1, None),
}
"""Primitives that only move elements, and the operands that they take them from."""


def moved(node: Node) -> list[Var]:
    """The operands whose elements the node moves, if constants fix the moves. Otherwise none."""
    if node.name not in REARRANGED or node.params.get("update_jaxpr") is not None:
        return []
    positions = range(len(node.inputs))[REARRANGED[node.name]]
    if any(var.reads for k, var in enumerate(node.inputs) if k not in positions):
        return []
    return [node.inputs[k] for k in positions]


def rearranged(node: Node) -> list[Var]:
    """The `moved` operands, if they are floats that arrive unchanged and no constant joins them."""
    fill = node.params.get("fill_value")
    if fill is not None and not np.isnan(fill):
        return []
    operands, dtype = moved(node), node.outputs[0].dtype
    exact = jnp.issubdtype(dtype, jnp.floating) and all(var.dtype == dtype for var in operands)
    return operands if exact else []


class Origins:
    """Where each element of a rearrangement comes from, found by moving the elements' numbers."""

    def __init__(self, node: Node) -> None:
        operands = moved(node)
        self._starts = np.cumsum([0] + [var.size for var in operands])
        args = [var.value for var in node.inputs]
        args[REARRANGED[node.name]] = [
            np.arange(start, start + var.size, dtype=float).reshape(var.shape)
            for start, var in zip(self._starts, operands, strict=False)
        ]
        with jax.enable_x64(True):
            results = args if node.name == "convert_element_type" else node.compute(*args)
            self.numbers = [np.atleast_1d(numbers) for numbers in results]

    def split(self, output: int, index: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """For each operand used: its place, the entries of `index` it fills, and its elements."""
        numbers = self.numbers[output]
        numbers = numbers[np.unravel_index(index, numbers.shape)].astype(int)
        if len(self._starts) == 2:
            yield 0, np.arange(len(index)), numbers
            return
        operand = np.searchsorted(self._starts, numbers, side="right") - 1
        for k in np.unique(operand).tolist():
            filled = np.flatnonzero(operand == k)
            yield k, filled, numbers[filled] - self._starts[k]


def scattered(node: Node) -> sparse.csr_array:
    """For a scatter-add at constant places: a row for each element, with 1 for its updates."""
    base, indices, updates = node.inputs

    def add(values: Array) -> Array:
        return node.apply(np.zeros(base.shape), indices.value, values)[0]

    # The transpose of adding at places is reading from them. A dropped update reads 0.
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        numbers = np.arange(1.0, base.size + 1).reshape(base.shape)
        places = np.ravel(jax.vjp(add, np.zeros(updates.shape))[1](numbers)[0]).astype(int)
    entries = np.ones(updates.size), (places, np.arange(updates.size))
    return sparse.csr_array(entries, (base.size + 1, updates.size))[1:]


def product_axes(node: Node) -> list[tuple[Sequence[int], ...]]:
    """Each operand's axes in a `dot_general`: batch, free and contracted.

    The result's are the batch axes, then each operand's free ones.
    """
    contracted, batch = node.params["dimension_numbers"]
    return [
        (batch[k], other_axes(var.shape, [*batch[k], *contracted[k]]), contracted[k])
        for k, var in enumerate(node.inputs)
    ]


def broadcast_index(var: Var, shape: Shape, index: Ints) -> Ints:
    """The elements of an elementwise operand that meet the elements `index` of the result."""
    if var.shape == shape:
        return index
    if var.size == 1:
        return np.zeros_like(index)
    return np.ravel_multi_index(np.unravel_index(index, shape), var.shape, mode="clip")


def offsets(shape: Shape, axes: Sequence[int]) -> Ints:
    """The numbers of the elements that lie along `axes`, with every other index at 0."""
    result = np.zeros(1, int)
    for axis in axes:
        result = np.add.outer(result, np.arange(shape[axis]) * math.prod(shape[axis + 1 :])).ravel()
    return result


def other_axes(shape: Shape, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(len(shape)) if axis not in axes]
