"""The numeric phase of the sparse Cholesky factorisation, in JAX.

The matrix is `M = [[Q, b], [b', c]]`, and stands for the quadratic `[w, 1]' M [w, 1]`. Every array
may carry trailing batch axes (see `ppl.linalg.rows`).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppl.arrays import Array
from ppl.linalg.elimination import Elimination
from ppl.linalg.rows import add_at, cross_product, take

UNROLLED = 6  # Up to this size, a LAPACK call costs more than the arithmetic.


class Factor(NamedTuple):
    """`M = U' D U`, with `U` unit upper triangular, in the order of elimination."""

    pivots: Array  # The diagonal of D, without its last entry.
    minimum: Array  # The last entry: the quadratic's least value.
    solution: Array  # The last column of U.
    entries: list[Array]  # Each level's entries of U.
    border: list[Array]  # Each level's rows of U in the border.
    dense: Array  # U for the core and the border.


def factorise(plan: Elimination, slots: Array) -> Factor:
    """Factorise the matrix whose entries are laid out by `plan.slots`."""
    batch = slots.shape[1:]
    rest = slots[: plan.border_start]
    border = slots[plan.border_start :].reshape(-1, plan.border, *batch)
    border, corner = border[: plan.inner], border[plan.inner :]
    pivots, entries, rows = [], [], []
    for level in plan.levels:
        pivot, entry, rest = jnp.split(rest, [level.size, level.size + len(level.owner)])
        row, border = jnp.split(border, [level.size])
        scaled = entry / take(pivot, level.owner)
        rest = add_at(rest, level.target, -take(scaled, level.left) * take(entry, level.right))
        border = add_at(border, level.neighbour, -scaled[:, None] * take(row, level.owner))
        pivots.append(pivot)
        entries.append(scaled)
        rows.append(row / pivot[:, None])
    if rows:
        stacked = jnp.concatenate(rows)
        corner -= cross_product(stacked, stacked * jnp.concatenate(pivots)[:, None])
    top = jnp.concatenate([rest.reshape(plan.core, plan.core, *batch), border], axis=1)
    bottom = jnp.concatenate([jnp.zeros((plan.border, plan.core, *batch)), corner], axis=1)
    pivot, minimum, dense = _factorise_dense(jnp.concatenate([top, bottom]))
    solution = jnp.concatenate([*(row[:, -1] for row in rows), dense[:, -1]])
    return Factor(jnp.concatenate([*pivots, pivot]), minimum, solution, entries, rows, dense)


def diagonal(plan: Elimination, slots: Array) -> Array:
    """The diagonal of Q, in the order of elimination."""
    return take(slots, plan.slots(plan.order[:-1], plan.order[:-1]))


def solve(plan: Elimination, factor: Factor, noise: Array) -> Array:
    """The minimiser, in the order of elimination, displaced by `Q^(-1/2) noise`."""
    right = noise * jax.lax.rsqrt(factor.pivots) - factor.solution
    end = plan.inner - plan.core
    known = _solve_dense(factor.dense[:, :-1], right[end:])
    border = known[plan.core :]
    levels = list(zip(plan.levels, factor.entries, factor.border, strict=True))
    for level, entry, row in reversed(levels):
        part = right[end - level.size : end] - jnp.sum(row[:, :-1] * border, axis=1)
        part = add_at(part, level.owner, -entry * take(known, level.neighbour))
        known = jnp.concatenate([part, known])
        end -= level.size
    return known


def _factorise_dense(upper: Array) -> tuple[Array, Array, Array]:
    """Pivots, minimum and rows of U, from the upper triangle of a bordered matrix."""
    size = len(upper) - 1
    if size > UNROLLED:
        lower = jnp.moveaxis(upper, (0, 1), (-1, -2))
        root = jax.lax.linalg.cholesky(lower[..., :-1, :-1], symmetrize_input=False)
        last = jax.scipy.linalg.solve_triangular(root, lower[..., -1, :-1, None], lower=True)[
            ..., 0
        ]
        scales = jnp.diagonal(root, axis1=-2, axis2=-1)
        unit = jnp.concatenate([root, last[..., None, :]], axis=-2) / scales[..., None, :]
        minimum = upper[-1, -1] - jnp.sum(last**2, axis=-1)
        return jnp.moveaxis(scales**2, -1, 0), minimum, jnp.moveaxis(unit, (-1, -2), (0, 1))
    rows = list(upper)
    for i in range(size):
        for j in range(i + 1, size + 1):
            rows[j] = rows[j] - rows[i][j] / rows[i][i] * rows[i]
    pivots = jnp.stack([row[i] for i, row in enumerate(rows)])
    return pivots[:-1], pivots[-1], jnp.stack(rows)[:-1] / pivots[:-1, None]


def _solve_dense(unit: Array, right: Array) -> Array:
    if len(right) > UNROLLED:
        matrix, vector = jnp.moveaxis(unit, (0, 1), (-2, -1)), jnp.moveaxis(right, 0, -1)
        solved = jax.scipy.linalg.solve_triangular(matrix, vector[..., None], unit_diagonal=True)
        return jnp.moveaxis(solved[..., 0], -1, 0)
    known = list(right)
    for j in reversed(range(len(known))):
        for i in range(j):
            known[i] = known[i] - unit[i, j] * known[j]
    return jnp.stack(known) if known else right
