"""Changes of unknowns that keep a sum of squares accurate, or make it cheap to factorise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppl.analysis.forms import Features, Form, Rows
from ppl.analysis.gram import Entries, Gram, typical_values
from ppl.arrays import Array, Floats, Ints

MAX_CANCELLATION = 1e3
MAX_CONDITION = 1e7
MAX_WHITENED = 500
MAX_DIAGONALISED = 2500


class Change(NamedTuple):
    """`[old, 1] = matrix @ [new, 1]`."""

    matrix: Rows
    log_determinant: float

    @staticmethod
    def shift(origin: Floats) -> "Change":
        size, moved = len(origin) + 1, np.flatnonzero(origin)
        column = sparse.csr_array(
            (origin[moved], (moved, np.full_like(moved, size - 1))), (size, size)
        )
        return Change(sparse.eye_array(size, format="csr") + column, 0.0)

    @staticmethod
    def within(block: Floats, at: Ints, size: int) -> "Change":
        """The identity, with `block` in the rows and columns `at`."""
        others = np.setdiff1d(np.arange(size), at)
        rows = np.concatenate([np.repeat(at, len(at)), others])
        columns = np.concatenate([np.tile(at, len(at)), others])
        values = np.concatenate([block.ravel(), np.ones(len(others))])
        matrix = sparse.csr_array((values, (rows, columns)), (size, size))
        return Change(matrix, float(np.linalg.slogdet(block)[1]))

    def then(self, other: "Change | None") -> "Change":
        if other is None:
            return self
        return Change(self.matrix @ other.matrix, self.log_determinant + other.log_determinant)


def rounding_error(squares: Array, magnitude: Array) -> Array:
    """The error in a sum of squares left by cancelling terms this large. Below 1, it will do."""
    return np.finfo(squares.dtype).eps * magnitude / (0.01 + 1e-8 * abs(squares))


def whitening(gram: Gram, dense: Ints) -> Change | None:
    """A change for `dense` unknowns that are close to collinear, such as a year and its square."""
    if not 1 < len(dense) <= MAX_WHITENED:
        return None
    whitener, condition = _whiten(gram.typical[dense][:, dense].toarray())
    return Change.within(whitener, dense, gram.size) if condition > MAX_CONDITION else None


def origin(gram: Gram, dense: Ints) -> Floats:
    """A rough solution to measure the unknowns from, or zeros if the data lie near enough those."""
    matrix, every = gram.typical, np.arange(gram.size - 1)

    def solve(free: Ints) -> tuple[Floats, float]:
        result, right = np.zeros(len(every)), -matrix[free][:, [-1]].toarray()[:, 0]
        result[free] = _solve_roughly(matrix[free][:, free], right, np.isin(free, dense))
        point = np.append(result, 1)
        return result, point @ (matrix @ point)

    movable = np.setdiff1d(every, gram.rescaled)
    best, least = solve(movable)
    if matrix[-1, -1] <= MAX_CANCELLATION * least:
        return np.zeros(len(every))
    # Effects that a latent scale shrinks are left at zero if possible, for when that scale is tiny.
    partial, left = solve(np.setdiff1d(movable, gram.shrunk))
    return partial if left <= MAX_CANCELLATION * max(least, 1e-12 * matrix[-1, -1]) else best


def flat_direction(
    gram: Gram, order: Ints, forms: Sequence[Form], features: Features, basis: Rows
) -> Floats | None:
    """A move of the unknowns of `features` that changes none of the forms, if there is one.

    `order` is an order of elimination for the unknowns of `gram`.
    """
    matrix = gram.typical[order][:, order]
    scales = _scales(matrix.diagonal())
    shrink = sparse.diags_array(1 / scales)
    scaled = sparse.csc_array(shrink @ matrix @ shrink + 1e-14 * sparse.eye_array(len(order)))
    factor = sparse.linalg.splu(
        scaled, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )
    direction = np.cos(np.arange(len(scales)))
    for _ in range(4):  # Inverse iteration.
        direction = factor.solve(direction / np.linalg.norm(direction))
    if np.linalg.norm(direction) < 1e12:
        return None
    # Squares cannot tell singular from ill-conditioned. The rows themselves can.
    direction[np.abs(direction) < 1e-9 * np.abs(direction).max()] = 0
    move = basis[:, order] @ (direction / scales)
    for rows in (rows for form in forms for rows in form.chunks()):
        values = (typical_values(features.factor) * move[features.unknown])[: rows.shape[1]]
        if np.linalg.norm(rows @ values) > 1e-11 * np.linalg.norm(abs(rows) @ np.abs(values)):
            return None
    return move


def diagonalise(gram: Gram) -> tuple[Entries, Change] | None:
    """Entries with no coupling between unknowns, and the change that gives them.

    A matrix `a A + b B` has a basis that suits every `a` and `b`: that of a regression with one
    noise scale and a fixed prior, or one shared prior scale.
    """
    size, upper = gram.size - 1, gram.upper
    inner = upper.column < size
    weights = np.unique(upper.factor[inner])
    if gram.unreduced or not 0 < len(weights) <= 2 or size > MAX_DIAGONALISED:
        return None
    parts = [_symmetric(upper[inner & (upper.factor == weight)], size) for weight in weights]
    traces = [np.trace(part) for part in parts]
    if min(traces) <= 0:
        return None
    whitener, _ = _whiten(np.tensordot(1 / np.array(traces), parts, 1))
    vectors = whitener @ np.linalg.eigh(whitener.T @ parts[0] @ whitener)[1]
    entries, every = [upper[upper.row == size]], np.arange(size)
    for weight, part in zip(weights, parts, strict=True):
        rotated = vectors.T @ part @ vectors
        diagonal = np.diag(rotated)
        # What is dropped must be rounding error in each part alone, as either may come to dominate.
        if np.any(
            np.abs(rotated - np.diag(diagonal))
            > 1e-7 * np.sqrt(np.abs(np.outer(diagonal, diagonal)))
        ):
            return None
        entries.append(Entries(every, every, np.full(size, weight), diagonal))
    linear = upper[~inner & (upper.row < size)]
    weights, column = np.unique(linear.factor, return_inverse=True)
    if len(weights) > 4:
        return None
    rotated = (
        sparse.csr_array((linear.constant, (column, linear.row)), (len(weights), size)) @ vectors
    )
    last = np.full(size, size)
    entries += [
        Entries(every, last, np.full(size, w), b) for w, b in zip(weights, rotated, strict=True)
    ]
    return Entries.join(entries), Change.within(vectors, every, size + 1)


def _scales(diagonal: Floats) -> Floats:
    return np.sqrt(np.where(diagonal > 0, diagonal, 1))


def _solve_roughly(matrix: Rows, right: Floats, dense: np.ndarray) -> Floats:
    """By conjugate gradients, from a start at which the dense unknowns explain all they can."""
    dense = dense & (dense.sum() <= MAX_WHITENED)
    diagonal = _scales(matrix.diagonal()) ** 2
    whitener = _whiten(matrix[dense][:, dense].toarray())[0]

    def precondition(residual: Floats) -> Floats:
        result = residual / diagonal
        result[dense] = whitener @ (residual[dense] @ whitener)
        return result

    start = precondition(right) * dense
    guide = sparse.linalg.LinearOperator(matrix.shape, precondition, dtype=float)
    if not right.any():
        return start
    return sparse.linalg.cg(matrix, right, start, rtol=1e-12, maxiter=100, M=guide)[0]


def _symmetric(upper: Entries, size: int) -> Floats:
    matrix = sparse.coo_array((upper.constant, (upper.row, upper.column)), (size, size)).toarray()
    return matrix + np.triu(matrix, 1).T


def _whiten(matrix: Floats) -> tuple[Floats, float]:
    """`T` with `T' matrix T` as near the identity as rounding allows, and the scaled condition."""
    scales = _scales(np.diag(matrix))
    values, vectors = np.linalg.eigh(matrix / np.outer(scales, scales))
    largest = values.max(initial=1)
    values = np.maximum(values, 1e-14 * largest)
    return vectors / np.sqrt(values) / scales[:, None], largest / values.min(initial=largest)
