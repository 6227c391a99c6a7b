"""A function of one draw, applied to many in bounded memory."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from ppl.model import graph
from ppl.model.graph import Var
from ppl.model.program import Program

BATCH_NUMBERS = 500_000  # In a batch's largest array: few enough to stay in cache.
MOST_DRAWS = 1024


def batch_size(outputs: Iterable[Var]) -> int:
    """How many draws of these vars to compute at a time."""
    outputs = list(outputs)
    inner = [var for node in graph.ancestors(outputs) for var in node.outputs]
    largest = max((var.size for var in (*outputs, *inner)), default=1)
    return int(np.clip(BATCH_NUMBERS // max(largest, 1), 1, MOST_DRAWS))


class Batched:
    """`function(draw, *shared)` for each row of a pytree of draws. It is compiled once."""

    def __init__(self, function: Callable[..., Any], size: int) -> None:
        self._function, self._size = function, size
        self._program: Program | None = None

    def __call__(self, count: int, draws: Any, *shared: Any) -> Any:
        """The results for `count` draws, stacked in NumPy arrays."""
        results, rows = None, np.arange(min(self._size, count))
        for start in range(0, count, len(rows)):
            # The last batch repeats a draw, and so has the shape of the others.
            taken = np.minimum(start + rows, count - 1)
            batch = jax.tree.map(lambda x, taken=taken: x[taken], draws), rows
            if self._program is None:
                self._program = Program(self._over_batch, batch, shared)
            leaves, structure = jax.tree.flatten(self._program(batch, shared))
            results = results or [np.empty((count, *x.shape[1:]), x.dtype) for x in leaves]
            for whole, part in zip(results, leaves, strict=True):
                whole[start : start + len(rows)] = np.asarray(part)[: count - start]
        return jax.tree.unflatten(structure, results or [])

    def _over_batch(self, batch: Any, shared: tuple[Any, ...]) -> Any:
        # The row numbers give `vmap` an axis where the function reads no draw.
        return jax.vmap(lambda row: self._function(row[0], *shared))(batch)
