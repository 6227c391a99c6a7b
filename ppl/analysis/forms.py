"""Arrays that are affine in a block, written as constant sparse matrices over *features*.

A feature is one factor times one unknown. Unknown 0 is the number 1, which carries the offsets.
All that depends on the other sites is in the factors, so the matrices can be multiplied out once.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from scipy import sparse

from ppl.analysis.factors import Factors, Numbering, TooLargeError
from ppl.analysis.scalars import Scaled
from ppl.arrays import Floats, Ints, distinct, entry_rows

Rows: TypeAlias = sparse.csr_array

OFFSET = 0
CHUNK_ENTRIES = 1_000_000
ALWAYS_STORED = 4096
MAX_STORED_ENTRIES = 50_000_000
MAX_DEFERRED_CALLS = 100


class Features:
    """Numbers the pairs `(factor, unknown)`, and builds rows whose columns are those numbers."""

    def __init__(self, factors: Factors) -> None:
        self.factors = factors
        self.factor: Ints = np.zeros(0, int)
        self.unknown: Ints = np.zeros(0, int)
        self._numbering = Numbering()

    def number(self, factor: Ints, unknown: Ints) -> Ints:
        numbers, new_factor, new_unknown = self._numbering(factor, unknown, len(self.factor))
        self.factor = np.concatenate([self.factor, new_factor])
        self.unknown = np.concatenate([self.unknown, new_unknown])
        return numbers

    def rows(self, data: Floats, features: Ints, indptr: Ints) -> Rows:
        return sparse.csr_array((data, features, indptr), (len(indptr) - 1, len(self.factor)))

    def single(self, values: Scaled, unknown: Ints | int = OFFSET) -> Rows:
        """Rows of one entry each."""
        features = self.number(values.factor, np.broadcast_to(unknown, values.factor.shape))
        return self.rows(values.constant, features, np.arange(len(features) + 1))

    def add(self, *parts: Rows) -> Rows:
        first, *others = map(self._widen, parts)
        return sum(others, first)

    def stack(self, parts: Sequence[Rows]) -> Rows:
        if len(parts) == 1:
            return parts[0]
        empty = sparse.csr_array((0, len(self.factor)))
        return sparse.vstack([empty, *map(self._widen, parts)], format="csr")

    def scale(self, rows: Rows, by: Scaled, operation: str = "mul") -> Rows:
        """Apply `mul`, `div`, `if` or `unless` to each row and its own element of `by`."""
        counts, width = np.diff(rows.indptr), rows.shape[1]
        factors, ranks = distinct(by.factor)
        pairs, inverse = distinct(np.repeat(ranks * width, counts) + rows.indices)
        rank, old = np.divmod(pairs, max(width, 1))
        new = self.number(
            self.factors.apply(operation, self.factor[old], factors[rank]), self.unknown[old]
        )
        constant = 1 / by.constant if operation == "div" else by.constant
        return self.rows(rows.data * np.repeat(constant, counts), new[inverse], rows.indptr)

    def substitute(self, rows: Rows, basis: Rows, into: "Features") -> Rows:
        """The same rows, with each unknown replaced by its row of `basis`."""
        rows, used = compress(rows)
        expansion = basis[self.unknown[used]]
        features = into.number(self.factor[used][entry_rows(expansion)], expansion.indices)
        return rows @ into.rows(expansion.data, features, expansion.indptr)

    def _widen(self, rows: Rows) -> Rows:
        return self.rows(rows.data, rows.indices, rows.indptr)


class Form:
    """A flattened affine array. A large one is never held whole: its rows are built on demand."""

    def __init__(
        self,
        features: Features,
        size: int,
        build: Callable[[Ints], Rows],
        width: int = 1,
        operands: Sequence["Form"] = (),
    ) -> None:
        """`width` bounds the work for one row, and `operands` are the forms that `build` reads."""
        self.size, self.rows, self.width = size, build, max(width, 1)
        self._features = features
        self.calls: int = 1 + sum(form.calls for form in operands)
        if (
            size <= ALWAYS_STORED
            or size * width <= CHUNK_ENTRIES // 8
            or self.calls > MAX_DEFERRED_CALLS
        ):
            whole = self.whole()
            self.rows, self.calls = whole.__getitem__, 0
            self.width = int(np.diff(whole.indptr).max(initial=1))

    def chunks(self) -> Iterator[Rows]:
        step = max(CHUNK_ENTRIES // self.width, 1)
        for start in range(0, self.size, step):
            yield self.rows(np.arange(start, min(start + step, self.size)))

    def whole(self) -> Rows:
        parts, entries = [], 0
        for rows in self.chunks():
            parts.append(rows)
            if (entries := entries + rows.nnz) > MAX_STORED_ENTRIES:
                raise TooLargeError
        return self._features.stack(parts)

    def combine(self, weights: Rows) -> Rows:
        """`weights @ self`."""
        weights, used = compress(weights)
        return weights @ self.rows(used)


def compress(rows: Rows) -> tuple[Rows, Ints]:
    """The matrix without its empty columns, and the columns that are left."""
    used, columns = distinct(rows.indices)
    return sparse.csr_array((rows.data, columns, rows.indptr), (rows.shape[0], len(used))), used


def weight_rows(weights: Floats, columns: Ints, width: int) -> Rows:
    """A sparse matrix from dense tables of each row's weights and columns, without the zeros."""
    kept = weights != 0
    indptr = np.concatenate([[0], np.cumsum(np.count_nonzero(kept, axis=1))])
    return sparse.csr_array((weights[kept], columns[kept], indptr), (len(weights), width))


class Unknowns:
    """The block's unknowns. Some may be defined by later ones, which then take their place."""

    def __init__(self) -> None:
        self.count = OFFSET + 1
        self.defined: Ints = np.zeros(0, int)
        self.log_jacobian = 0.0
        """Of the map from the unknowns that are left to the sites' values."""
        self._definitions: list[tuple[Ints, Ints, Floats]] = []

    def new(self, count: int) -> Ints:
        self.count += count
        return np.arange(self.count - count, self.count)

    def define(
        self, old: Ints, rows: Ints, columns: Ints, weights: Floats, log_jacobian: float
    ) -> None:
        """Replace the `old` unknowns: each of `rows` is the sum of its `weights * columns`."""
        self._definitions.append((rows, columns, weights))
        self.defined = np.union1d(self.defined, old)
        self.log_jacobian += log_jacobian

    def basis(self) -> Rows:
        """Each unknown in terms of those that are left. The last column is the offset."""
        kept = np.roll(np.setdiff1d(np.arange(self.count), self.defined), -1)
        basis = sparse.eye_array(self.count, format="csc")[:, kept].tocsr()
        if not self._definitions:
            return basis
        rows, columns, weights = map(np.concatenate, zip(*self._definitions, strict=True))
        defining, change = sparse.csr_array((weights, (rows, columns)), (self.count,) * 2), basis
        while (change := defining @ change).nnz:  # Definitions have no cycles, so this ends.
            basis = basis + change
        return basis
