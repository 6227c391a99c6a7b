"""Sums of squares of forms, multiplied out once so that no later step touches the rows.

The result is a symmetric matrix over the unknowns, the last of which is the number 1. Each entry is
a sum of constants times *weights*: products of two factors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ppl.analysis.factors import ONE, TooLargeError
from ppl.analysis.forms import Features, Form, Rows, compress
from ppl.arrays import Floats, Ints, distinct, entry_rows

MAX_ENTRIES = 20_000_000


@dataclass(frozen=True)
class Entries:
    """`constant * factor` at `(row, column)`. Entries at one place add up."""

    row: Ints
    column: Ints
    factor: Ints
    constant: Floats

    @staticmethod
    def join(parts: Sequence["Entries"]) -> "Entries":
        nothing = Entries(np.zeros(0, int), np.zeros(0, int), np.zeros(0, int), np.zeros(0))
        fields = zip(*(vars(part).values() for part in [nothing, *parts]), strict=True)
        return Entries(*map(np.concatenate, fields))

    def __getitem__(self, index: np.ndarray) -> "Entries":
        return Entries(*(field[index] for field in vars(self).values()))


@dataclass(frozen=True)
class Gram:
    size: int
    upper: Entries
    """The upper triangle, from the rows that share features."""
    unreduced: list[Entries]
    """Dense rows with factors of their own, as under `scale[i]` or a Gaussian process's kernel.
    Multiplying those out would store more than it saves, so BLAS does it at each evaluation."""
    typical: Rows
    """The whole matrix with each factor at an arbitrary value near 1, and fixed priors made
    faint, as they are beside data whose noise turns out to be small."""
    rescaled: Ints
    """Unknowns that meet the data under a factor that the data lack, as `z` in `y - tau * z`."""

    def pattern(self) -> Rows:
        rows, columns = [self.upper.row], [self.upper.column]
        for block in self.unreduced:
            used = distinct(block.column)[0]
            rows.append(np.repeat(used, len(used)))
            columns.append(np.tile(used, len(used)))
        places = np.concatenate(rows), np.concatenate(columns)
        return sparse.csr_array((np.ones(len(places[0]), bool), places), (self.size, self.size))


def gram(forms: Sequence[tuple[Form, bool]], features: Features, basis: Rows) -> Gram:
    """The sum of squares of forms, each marked if it holds data, in the unknowns of `basis`."""
    size, rebased = basis.shape[1], Features(features.factors)
    products, unreduced, rescaled, stored = [], [], [np.zeros(0, int)], 0
    typical = sparse.csr_array((size, size))
    for form, observed in forms:
        seen = [np.zeros(0, int)]
        for chunk in form.chunks():
            rows, used = compress(features.substitute(chunk, basis, rebased))
            factor, unknown = rebased.factor[used], rebased.unknown[used]
            seen.append(used)
            faint = not observed and np.all(factor == ONE)
            placed = _typical_features(factor, unknown, size) * (1e-3 if faint else 1)
            if _resists_reduction(rows, factor, unknown):
                unreduced.append(
                    Entries(
                        entry_rows(rows), unknown[rows.indices], factor[rows.indices], rows.data
                    )
                )
                stored += rows.nnz
                typical += _cross(rows @ placed)
            else:
                widths = np.diff(rows.indptr).astype(float)
                if min(widths @ widths, len(used) ** 2) > 2 * MAX_ENTRIES:
                    raise TooLargeError
                square = _cross(rows)
                typical += placed.T @ square @ placed
                upper = sparse.triu(square, format="coo")
                products.append((used[upper.row], used[upper.col], upper.data))
                stored += upper.nnz
            if stored > MAX_ENTRIES:
                raise TooLargeError
        if observed:
            factor, unknown = (x[np.concatenate(seen)] for x in (rebased.factor, rebased.unknown))
            offset_factors = factor[unknown == size - 1]
            if len(offset_factors):
                rescaled.append(unknown[~np.isin(factor, offset_factors)])
    if not np.isfinite(typical.data).all():
        raise TooLargeError
    upper = _by_unknown(products, rebased)
    return Gram(
        size, upper, unreduced, sparse.csr_array(typical), np.unique(np.concatenate(rescaled))
    )


def _resists_reduction(rows: Rows, factor: Ints, unknown: Ints) -> bool:
    height = rows.shape[0]
    own_factors = height >= 8 and 2 * len(distinct(factor)[0]) >= height
    return own_factors and rows.nnz >= height * max(6, len(distinct(unknown)[0]) / 4)


def _cross(rows: Rows) -> Rows:
    """`rows.T @ rows`, with the well-filled columns done by BLAS."""
    filled = np.bincount(rows.indices, minlength=rows.shape[1]) >= rows.shape[0] / 8
    if not filled.any():
        return sparse.csr_array(rows.T @ rows)
    dense, rest = (rows if filled.all() else rows[:, filled]).toarray(), rows[:, ~filled]
    mixed = sparse.csr_array(rest.T @ dense)
    blocks = sparse.block_array(
        [[sparse.csr_array(dense.T @ dense), mixed.T], [mixed, rest.T @ rest]], format="csr"
    )
    order = np.argsort(np.argsort(~filled, kind="stable"))
    return blocks[order][:, order]


def typical_values(factor: Ints) -> Floats:
    """Arbitrary values stand for any: a matrix that is singular at them is singular at all."""
    return 1 + np.sin(factor.astype(float) ** 2) / 4


def _typical_features(factor: Ints, unknown: Ints, size: int) -> Rows:
    indptr = np.arange(len(factor) + 1)
    return sparse.csr_array((typical_values(factor), unknown, indptr), (len(factor), size))


def _by_unknown(products: list[tuple[Ints, Ints, Floats]], features: Features) -> Entries:
    if not products:
        return Entries.join([])
    first, second, constant = map(np.concatenate, zip(*products, strict=True))
    summed = (
        sparse.coo_array((constant, (first, second)), (len(features.factor),) * 2).tocsr().tocoo()
    )
    first, second = summed.coords
    ends = features.unknown[first], features.unknown[second]
    # Two features of one unknown meet twice on the diagonal.
    twice = (ends[0] == ends[1]) & (first != second)
    weight = features.factors.apply("mul", features.factor[first], features.factor[second])
    return Entries(np.minimum(*ends), np.maximum(*ends), weight, summed.data * (1 + twice))
