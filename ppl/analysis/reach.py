"""Bounds on each element of an index, whatever the latents are."""

from functools import cache

import numpy as np

from ppl.arrays import Floats
from ppl.model.graph import Var

_RISING = {"add", "max", "min", "broadcast_in_dim", "reshape", "squeeze"}


def reach(index: Var) -> tuple[Floats, Floats]:
    """The least and greatest values, which are infinite where nothing is known."""

    @cache
    def bounds(var: Var) -> tuple[Floats, Floats]:
        node, unknown = var.node, np.broadcast_to(np.inf, var.shape)
        if not var.reads:
            return (var.value.astype(float),) * 2
        if node and node.name in _RISING:
            lows, highs = zip(*map(bounds, node.inputs), strict=True)
            (low,), (high,) = node.compute(*lows), node.compute(*highs)
            return np.fmax(low, -np.inf), np.fmin(high, np.inf)  # A NaN is no bound.
        if node and node.name == "convert_element_type" and var.dtype.itemsize >= 4:
            low, high = bounds(node.inputs[0])
            rounds = node.inputs[0].dtype.kind == "f"  # And a NaN becomes 0.
            return (np.floor(np.fmin(low, 0)), np.ceil(np.fmax(high, 0))) if rounds else (low, high)
        if node and node.name == "lt":
            (left, _), (_, right) = map(bounds, node.inputs)
            return np.zeros(var.shape), np.broadcast_to(1.0 * ~(left >= right), var.shape)
        if node and node.name == "select_n" and np.all(bounds(node.inputs[0])[1] == 0):
            return bounds(node.inputs[1])  # As where an index that is not negative is not wrapped.
        return -unknown, unknown

    return bounds(index)
