"""A log density as small pieces, and which elements of one input each of them reads."""

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis.dependence import Dependence, Pattern
from ppl.analysis.specialise import specialise
from ppl.analysis.summands import summands
from ppl.arrays import Array, Ints, entry_rows
from ppl.linalg.rows import add_at, take
from ppl.model.graph import Point, Var, count_operations


class Totals(NamedTuple):
    sums: Array
    outside: Array
    """Whether some piece of each group is `-inf`. A NaN in the others then means nothing."""
    rest: Array
    """The sum of the pieces that read no group."""

    @property
    def log_densities(self) -> Array:
        return jnp.where(self.outside, -jnp.inf, self.sums)


class Pieces:
    """Two elements of `source` that share no piece are independent given all the others."""

    def __init__(self, totals: Sequence[Var], source: Var, ties: Sequence[Pattern] = ()) -> None:
        """Each row of `ties` names further elements that must not move together."""
        depends, self._source, self.size = Dependence(source), source, source.size
        self._arrays = summands(totals, depends.involves)
        self._patterns = [depends(array) for array in self._arrays]
        patterns = [*self._patterns, *ties, depends.nothing(0)]
        self._shared: Pattern = None  # The pieces that read more than one element.
        if not any(pattern is None for pattern in patterns):
            rows = sparse.vstack([p[np.diff(p.indptr) > 1] for p in patterns], format="csr")
            self._shared = None if np.any(np.diff(rows.indptr) == self.size) else rows

    @property
    def cost(self) -> int:
        return count_operations(self._arrays)

    def evaluate(self, point: Point) -> Array:
        """A number for each row of `reads`."""
        pairs = zip(self._arrays, self._patterns, strict=True)
        return jnp.hstack([jnp.sum(point[var]) if p is None else point[var] for var, p in pairs])

    def reads(self) -> sparse.csr_array:
        """A row for each piece, with its elements. Pieces that read all of them share one."""
        whole = sparse.csr_array(np.ones((1, self.size), bool))
        return sparse.vstack([whole if p is None else p for p in self._patterns], format="csr")

    def at(self, value: np.ndarray) -> "Pieces":
        """The same pieces, simplified for one known value of the source."""
        fixed = copy.copy(self)
        fixed._arrays = specialise(self._arrays, self._source, value)
        return fixed

    def colours(self) -> Ints:
        """A number for each element, such that no piece reads two elements of one number."""
        if self._shared is None:
            return np.arange(self.size)
        by_element, colours = self._shared.tocsc(), np.zeros(self.size, int)
        starts, pieces = by_element.indptr.tolist(), by_element.indices.tolist()
        taken = [0] * self._shared.shape[0]  # For each piece, a bit for each colour that it reads.
        for element in np.flatnonzero(np.diff(by_element.indptr)).tolist():
            own, used = pieces[starts[element] : starts[element + 1]], 0
            for piece in own:
                used |= taken[piece]
            free = ~used & (used + 1)
            for piece in own:
                taken[piece] |= free
            colours[element] = free.bit_length() - 1
        return colours

    def components(self) -> Ints:
        """A number for each element, such that no piece reads elements of two numbers."""
        if (shared := self._shared) is None:
            return np.zeros(self.size, int)
        links = shared.indices[shared.indptr[entry_rows(shared)]], shared.indices
        graph = sparse.coo_array((shared.data, links), (self.size, self.size))
        return sparse.csgraph.connected_components(graph, directed=False)[1]

    def pairs(self) -> sparse.csr_array | None:
        """A symmetric matrix with 1 for two elements that share a piece, if none reads more."""
        if (shared := self._shared) is None or np.any(np.diff(shared.indptr) > 2):
            return None
        first, second = shared.indices.reshape(-1, 2).T
        links = sparse.csr_array((np.ones(len(first), bool), (first, second)), (self.size,) * 2)
        return (links + links.T).astype(int)

    def owned_by(self, ranks: Ints) -> "Pieces":
        """The same pieces, each counted only for its element of the highest rank."""

        def owners(pattern: sparse.csr_array) -> sparse.csr_array:
            rows, highest = entry_rows(pattern), np.full(pattern.shape[0], -1)
            np.maximum.at(highest, rows, ranks[pattern.indices])
            kept = ranks[pattern.indices] == highest[rows]
            return sparse.csr_array(
                (kept[kept], (rows[kept], pattern.indices[kept])), pattern.shape
            )

        owned = copy.copy(self)
        owned._patterns = [owners(pattern) for pattern in self._patterns]
        return owned

    def totals(self, groups: Ints) -> Callable[[Point], Totals]:
        """A function that adds up the pieces that read each group of elements."""
        count = int(groups.max(initial=-1)) + 1
        members = sparse.csr_array((np.ones(self.size, bool), (np.arange(self.size), groups)))
        patterns = [None if pattern is None else pattern @ members for pattern in self._patterns]

        def add_up(point: Point) -> Totals:
            sums, outside, rest = jnp.zeros(count), jnp.zeros(count, bool), jnp.zeros(())
            for var, pattern in zip(self._arrays, patterns, strict=True):
                if pattern is not None and len(
                    idle := np.flatnonzero(np.diff(pattern.indptr) == 0)
                ):
                    rest += jnp.sum(take(point[var], idle))
                if pattern is None or pattern.nnz:
                    part = _by_group(point[var], pattern, count)
                    sums, outside = sums + part, outside | (part == -jnp.inf)
            return Totals(sums, outside, rest)

        return add_up


def _by_group(array: Array, pattern: Pattern, count: int) -> Array:
    # No matrix product: a piece that is NaN must reach only the groups that it reads.
    if pattern is None or pattern.nnz == pattern.shape[0] * count:
        return jnp.sum(array)
    by_group = pattern.tocsc()
    counts = np.diff(by_group.indptr)
    if counts.max() > 4:
        return add_at(jnp.zeros(count), pattern.indices, take(array, entry_rows(pattern)))
    result: Array = 0.0
    for k in range(counts.max()):
        rows = by_group.indices[np.minimum(by_group.indptr[:-1] + k, pattern.nnz - 1)]
        piece = take(array, rows)
        result += piece if counts.min() > k else jnp.where(counts > k, piece, 0)
    return result
