"""Tables of log weights, with a row for each state and a column for each independent choice.

A short table is a list of rows. XLA then fuses all the work on it, where a reduction over a short
axis would be several slow passes.
"""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array
from ppl.linalg.rows import running_sums

MAX_LISTED = 8
BATCH_OPERATIONS = 4_000_000
Table = Any


def tabulate(function: Callable[[Array], Any], count: int, cost: float) -> Any:
    """`function` at 0, 1, ..., `count - 1`, as many at a time as fit in cache."""
    batch = int(np.clip(BATCH_OPERATIONS / (cost + 1), 1, count))
    return jax.lax.map(function, jnp.arange(count), batch_size=batch)


def possible(log_weights: Array) -> Array:
    """With no weight for a NaN, or for an infinite density, which would trap a chain."""
    return jnp.where(log_weights < jnp.inf, log_weights, -jnp.inf)


def scaled(table: Table) -> tuple[Table, Array]:
    """The weights, with each column's largest scaled to 1, and the log of that largest."""
    peaks = jax.lax.stop_gradient(_down(jnp.maximum, table))
    shift = jnp.maximum(peaks, jnp.finfo(peaks.dtype).min)
    return jax.tree.map(lambda x: jnp.exp(x - shift), table), peaks


def choose(table: Table, levels: Array) -> tuple[Array, Array]:
    """A row for each column, at uniform `levels`, and whether the column has any weight."""
    weights, peaks = scaled(table)
    return locate(weights, levels), peaks > -jnp.inf


def locate(weights: Table, levels: Array) -> Array:
    """The row in which each column's share `levels` of its plain weights falls."""
    below = list(accumulate(weights)) if isinstance(weights, list) else running_sums(weights)[1:]
    passed = jax.tree.map(lambda x: (x <= levels * below[-1]).astype(int), below)
    return _down(jnp.add, passed)


def log_total(table: Table) -> Array:
    """The log of the product of the columns' total weights."""
    # Fused into the reductions, none of this would be vectorised.
    if isinstance(table, list):
        sums, peaks = jax.lax.optimization_barrier(_scaled_sums(table))
    else:
        weights, peaks = jax.lax.optimization_barrier(scaled(table))
        sums = weights.sum(0)
    if len(sums) > 64 and len(table) < 10_000:
        # Each sum is between 1 and the number of rows, so eight can share a logarithm.
        padded = jnp.pad(sums, (0, -len(sums) % 8), constant_values=1)
        sums = reduce(jnp.multiply, jnp.split(padded, 8))
    return jnp.sum(peaks) + jnp.sum(jax.lax.optimization_barrier(jnp.log(sums)))


def _scaled_sums(rows: list[Array]) -> tuple[Array, Array]:
    """Each column's total over its largest weight, which needs no exponential; and its peak."""
    peaks = list(accumulate(rows, jnp.maximum))
    shift = jnp.maximum(peaks[-1], jnp.finfo(peaks[-1].dtype).min)
    others = map(jnp.minimum, peaks, rows[1:])
    return sum((jnp.exp(row - shift) for row in others), jnp.ones_like(shift)), peaks[-1]


def _down(operation: Any, table: Table) -> Array:
    return reduce(operation, table) if isinstance(table, list) else operation.reduce(table, axis=0)
