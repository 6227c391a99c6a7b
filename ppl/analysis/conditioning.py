"""Changes of unknowns that keep a sum of squares accurate, or make it cheap to factorise.

Each is a matrix `change` with `[old, 1] = change @ [new, 1]`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ppl.analysis.forms import Features, Form, Rows
from ppl.analysis.gram import Entries, Gram, typical_values
from ppl.arrays import Floats, Ints

MAX_CANCELLATION = 1e3
MAX_CONDITION = 1e7
MAX_WHITENED = 500
MAX_DIAGONALISED = 2500


def stabiliser(gram: Gram, dense: Ints) -> tuple[Rows, float] | None:
    """A change under which the rows lose few digits when squared, and its log determinant.

    It whitens the `dense` unknowns if they are close to collinear (an uncentred year and its
    square), and moves the origin to a rough solution if the data lie far from zero.
    """
    size, matrix = gram.size, gram.typical
    change, log_determinant = sparse.eye_array(size, format="csr"), 0.0
    needed = False
    if 1 < len(dense) <= MAX_WHITENED:
        block = matrix[dense][:, dense].toarray()
        scales = _scales(np.diag(block))
        values, vectors = np.linalg.eigh(block / np.outer(scales, scales))
        if needed := values[0] * MAX_CONDITION < values[-1]:
            values = np.maximum(values, 1e-14 * values[-1])
            change = _embed(vectors / np.sqrt(values) / scales[:, None], dense, size)
            log_determinant = -float(np.log(values).sum() / 2 + np.log(scales).sum())
    # A ridge lets dense unknowns take what they and a set of group effects could both explain.
    ridge = np.where(np.isin(np.arange(size - 1), dense), 1e-14, 1e-9)
    free = np.setdiff1d(np.arange(size - 1), gram.rescaled)
    scales, total = _scales(matrix.diagonal()[free]), matrix[-1, -1]
    right = matrix[free][:, [-1]].toarray()[:, 0] / scales
    if right.any():
        solution = _factorise(matrix[free][:, free], scales, ridge[free]).solve(right)
        if total > MAX_CANCELLATION * (total - right @ solution):
            shift = (-solution / scales, (free, np.full(len(free), size - 1)))
            change, needed = change + sparse.csr_array(shift, (size, size)), True
    return (change, log_determinant) if needed else None


def flat_direction(
    gram: Gram, forms: Sequence[Form], features: Features, basis: Rows
) -> Floats | None:
    """A move of the unknowns of `features` that changes none of the forms, if there is one."""
    matrix = gram.typical[:-1, :-1]
    scales = _scales(matrix.diagonal())
    factor = _factorise(matrix, scales, np.full(len(scales), 1e-14))
    direction = np.cos(np.arange(len(scales)))
    for _ in range(4):  # Inverse iteration.
        direction = factor.solve(direction / np.linalg.norm(direction))
    if np.linalg.norm(direction) < 1e12:
        return None
    # Squares cannot tell singular from ill-conditioned. The rows themselves can.
    direction[np.abs(direction) < 1e-9 * np.abs(direction).max()] = 0
    move = basis[:, :-1] @ (direction / scales)
    for rows in (rows for form in forms for rows in form.chunks()):
        values = (typical_values(features.factor) * move[features.unknown])[: rows.shape[1]]
        if np.linalg.norm(rows @ values) > 1e-11 * np.linalg.norm(abs(rows) @ np.abs(values)):
            return None
    return move


def diagonalise(gram: Gram) -> tuple[Entries, Rows, float] | None:
    """Entries with no coupling between unknowns, the change that gives them, and its log determinant.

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
    both = sum(part / trace for part, trace in zip(parts, traces, strict=True))
    scales = _scales(np.diag(both))
    values, vectors = np.linalg.eigh(both / np.outer(scales, scales))
    if values[0] <= 0:
        return None
    whitener = vectors / np.sqrt(values) / scales[:, None]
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
    return Entries.join(entries), _embed(vectors, every, size + 1), np.linalg.slogdet(vectors)[1]


def _scales(diagonal: Floats) -> Floats:
    return np.sqrt(np.where(diagonal > 0, diagonal, 1))


def _factorise(matrix: Rows, scales: Floats, ridge: Floats) -> Any:
    from scipy.sparse.linalg import splu

    shrink = sparse.diags_array(1 / scales)
    scaled = sparse.csc_array(shrink @ matrix @ shrink + sparse.diags_array(ridge))
    return splu(scaled, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _symmetric(upper: Entries, size: int) -> Floats:
    matrix = sparse.coo_array((upper.constant, (upper.row, upper.column)), (size, size)).toarray()
    return matrix + np.triu(matrix, 1).T


def _embed(block: Floats, at: Ints, size: int) -> Rows:
    """The identity, with `block` in the rows and columns `at`."""
    others = np.setdiff1d(np.arange(size), at)
    rows, columns = np.repeat(at, len(at)), np.tile(at, len(at))
    places = np.concatenate([rows, others]), np.concatenate([columns, others])
    return sparse.csr_array(
        (np.concatenate([block.ravel(), np.ones(len(others))]), places), (size, size)
    )
