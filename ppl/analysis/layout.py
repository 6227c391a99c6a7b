"""Which elements of a node's operands go to which elements of its result.

Elements are numbered by their position in the flattened array.
"""

import math
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Ints, Shape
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


def rearranged(node: Node) -> list[Var]:
    """The operands whose elements the node moves, if constants fix the moves. Otherwise none."""
    if node.name not in REARRANGED or node.params.get("update_jaxpr") is not None:
        return []
    fill = node.params.get("fill_value")
    if fill is not None and not np.isnan(fill):
        return []
    positions = range(len(node.inputs))[REARRANGED[node.name]]
    if any(var.reads for k, var in enumerate(node.inputs) if k not in positions):
        return []
    operands, dtype = [node.inputs[k] for k in positions], node.outputs[0].dtype
    exact = jnp.issubdtype(dtype, jnp.floating) and all(var.dtype == dtype for var in operands)
    return operands if exact else []


class Origins:
    """Where each element of a rearrangement comes from, found by moving the elements' numbers."""

    def __init__(self, node: Node) -> None:
        operands = rearranged(node)
        self._starts = np.cumsum([0] + [var.size for var in operands])
        args = [var.value for var in node.inputs]
        args[REARRANGED[node.name]] = [
            np.arange(start, start + var.size, dtype=float).reshape(var.shape)
            for start, var in zip(self._starts, operands, strict=False)
        ]
        with jax.enable_x64(True):
            moved = args if node.name == "convert_element_type" else node.compute(*args)
            self._numbers = [np.atleast_1d(numbers) for numbers in moved]

    def split(self, output: int, index: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """For each operand used: its place, the entries of `index` it fills, and its elements."""
        numbers = self._numbers[output]
        numbers = numbers[np.unravel_index(index, numbers.shape)].astype(int)
        if len(self._starts) == 2:
            yield 0, np.arange(len(index)), numbers
            return
        operand = np.searchsorted(self._starts, numbers, side="right") - 1
        for k in np.unique(operand).tolist():
            filled = np.flatnonzero(operand == k)
            yield k, filled, numbers[filled] - self._starts[k]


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
