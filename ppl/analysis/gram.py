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
    shrunk: Ints
    """Unknowns with a prior whose scale is latent."""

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
    total = _Sum(Features(features.factors), basis.shape[1])
    rescaled, shrunk = np.zeros((2, total.size), bool)
    for form, observed in forms:
        chunks = (features.substitute(chunk, basis, total.features) for chunk in form.chunks())
        used = np.concatenate([np.zeros(0, int), *(total.add(rows, observed) for rows in chunks)])
        factor, unknown = total.features.factor[used], total.features.unknown[used]
        if not observed:
            shrunk[unknown[factor != ONE]] = True
        elif len(data_factors := factor[unknown == total.size - 1]):
            rescaled[unknown[~np.isin(factor, data_factors)]] = True
    if not np.isfinite(total.typical.data).all():
        raise TooLargeError
    upper, typical = _by_unknown(total.products, total.features), sparse.csr_array(total.typical)
    return Gram(
        total.size, upper, total.unreduced, typical, *map(np.flatnonzero, (rescaled, shrunk))
    )


class _Sum:
    def __init__(self, features: Features, size: int) -> None:
        self.features, self.size = features, size
        self.products: list[tuple[Ints, Ints, Floats]] = []
        self.unreduced: list[Entries] = []
        self.typical = sparse.csr_array((size, size))
        self._stored = 0

    def add(self, chunk: Rows, observed: bool) -> Ints:
        """Add the squares of some rows, and return the features that they use."""
        rows, used = compress(chunk)
        factor, unknown = self.features.factor[used], self.features.unknown[used]
        values = typical_values(factor) * (1 if observed or np.any(factor != ONE) else 1e-3)
        placed = sparse.csr_array(
            (values, unknown, np.arange(len(used) + 1)), (len(used), self.size)
        )
        if _resists_reduction(rows, factor, unknown):
            self._reserve(rows.nnz)
            at = rows.indices
            self.unreduced.append(Entries(entry_rows(rows), unknown[at], factor[at], rows.data))
            self.typical += cross(rows @ placed)
        else:
            widths = np.diff(rows.indptr).astype(float)
            self._reserve(min(widths @ widths, len(used) ** 2) / 2)
            square = cross(rows)
            upper = sparse.triu(square, format="coo")
            self.products.append((used[upper.row], used[upper.col], upper.data))
            self.typical += placed.T @ square @ placed
            self._stored += upper.nnz
        return used

    def _reserve(self, entries: float) -> None:
        if self._stored + sum(len(rows.row) for rows in self.unreduced) + entries > MAX_ENTRIES:
            raise TooLargeError


def _resists_reduction(rows: Rows, factor: Ints, unknown: Ints) -> bool:
    height = rows.shape[0]
    own_factors = height >= 8 and 2 * len(distinct(factor)[0]) >= height
    return own_factors and rows.nnz >= height * max(6, len(distinct(unknown)[0]) / 4)


def cross(rows: Rows) -> Rows:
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
