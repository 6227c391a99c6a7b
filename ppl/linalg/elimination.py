"""The symbolic phase of the sparse Cholesky factorisation, in NumPy and SciPy.

Unknowns fall into three parts, eliminated in this order:

- *levels*: sets of unknowns of low degree with no entry between them, so that a whole set goes in
  one vectorised step. Groups take one level, nested groups one a tier, a series about log2(T);
- the *core*: what is left once fill has made it dense;
- the *border*: unknowns that touch much of the matrix, such as fixed effects.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ppl.arrays import Ints, ranges

MAX_LEVELS = 40  # Each level adds to the compile time.
MAX_PRODUCTS = 20_000_000  # Each takes three stored indices.
BLAS_SPEEDUP = 12  # Of a dense multiply-add over a gathered and scattered one.


@dataclass(frozen=True)
class Level:
    """One step of elimination. An *entry* joins one of its pivots to a later unknown."""

    size: int
    owner: Ints  # Each entry's pivot.
    neighbour: Ints  # Each entry's other unknown, counted from the end of this level.
    left: Ints  # With `right`, the pairs of entries that share a pivot.
    right: Ints
    target: Ints  # The slot that each pair updates, counted from the end of this level.


class Elimination:
    """An order of elimination for a symmetric pattern, and a *slot* for each entry of the factor.

    The last row of the pattern is the right-hand side. It stays last, as part of the border.
    """

    def __init__(self, pattern: sparse.csr_array) -> None:
        graph, wide = _without_loops(pattern + pattern.T), wide_rows(pattern)
        inner = np.flatnonzero(~wide)
        self.border = int(wide.sum())
        self.inner = len(inner)
        self._peeled, core, self.cost = _peel(graph[inner][:, inner], inner, self.border)
        self.core = len(core)
        self.order = np.concatenate([*(p.pivots for p in self._peeled), core, np.flatnonzero(wide)])
        self.position = np.argsort(self.order)

    @cached_property
    def _keys(self) -> Ints:
        """`first * inner + second` for the positions in each slot of the levels."""
        keys = [np.zeros(0, int)]
        for peeled in self._peeled:
            pivots = self.position[peeled.pivots]
            keys.append(pivots * self.inner + pivots)
            keys.append(pivots[peeled.owner] * self.inner + self.position[peeled.neighbour])
        return np.concatenate(keys)

    @cached_property
    def _key_order(self) -> Ints:
        return np.argsort(self._keys)

    @property
    def border_start(self) -> int:
        """The first slot of the border, which holds a full row for every unknown."""
        return len(self._keys) + self.core**2

    @property
    def slot_count(self) -> int:
        return self.border_start + len(self.order) * self.border

    def slots(self, rows: Ints, columns: Ints) -> Ints:
        """Where entries are stored. An entry and its mirror image share a slot."""
        ends = self.position[rows], self.position[columns]
        first, second = np.minimum(*ends), np.maximum(*ends)
        start = self.inner - self.core
        slots = np.where(
            second >= self.inner,
            self.border_start + first * self.border + second - self.inner,
            len(self._keys) + (first - start) * self.core + second - start,
        )
        levelled = (first < start) & (second < self.inner)
        keys = first[levelled] * self.inner + second[levelled]
        slots[levelled] = self._key_order[np.searchsorted(self._keys, keys, sorter=self._key_order)]
        return slots

    @cached_property
    def levels(self) -> list[Level]:
        levels, unknowns, slots = [], 0, 0
        for pivots, owner, neighbour in self._peeled:
            unknowns += len(pivots)
            slots += len(pivots) + len(owner)
            entries = np.arange(len(owner))
            partners = np.searchsorted(owner, owner, side="right") - entries
            left, right = np.repeat(entries, partners), ranges(entries, partners)
            target = self.slots(neighbour[left], neighbour[right]) - slots
            later = self.position[neighbour] - unknowns
            levels.append(Level(len(pivots), owner, later, left, right, target))
        return levels


def wide_rows(pattern: sparse.csr_array) -> np.ndarray:
    """Which rows belong in the border."""
    degree = np.diff(_without_loops(pattern + pattern.T).indptr)
    return np.append(degree[:-1] >= max(len(degree) / 4, 2), True)


class _Peeled(NamedTuple):
    pivots: Ints
    owner: Ints
    neighbour: Ints


def _peel(graph: sparse.csr_array, names: Ints, border: int) -> tuple[list[_Peeled], Ints, float]:
    """Take off levels while they pay. Returns them, the core, and the counted operations."""
    peeled: list[_Peeled] = []
    cores, costs = [names], [dense_cost(len(names) + border)]
    spent = products = 0.0
    while len(names) and len(peeled) < MAX_LEVELS and spent < min(costs):
        chosen = _independent_set(graph)
        links = graph[chosen][:, ~chosen]
        degree = np.diff(links.indptr).astype(float)
        products += degree @ (degree + 1) / 2
        if products > MAX_PRODUCTS:
            break
        spent += np.sum((degree + 1) * (degree / 2 + border + 1) + border**2 / 4)
        owner = np.repeat(np.arange(len(degree)), np.diff(links.indptr))
        peeled.append(_Peeled(names[chosen], owner, names[~chosen][links.indices]))
        graph = _without_loops(graph[~chosen][:, ~chosen] + links.T @ links)
        names = names[~chosen]
        cores.append(names)
        costs.append(spent + dense_cost(len(names) + border))
    # The last few levels of a series save next to nothing, and cost as much to compile as any.
    cut = int(np.argmax(np.array(costs) <= 1.05 * min(costs)))
    return peeled[:cut], cores[cut], costs[cut]


def dense_cost(size: int) -> float:
    return size**3 / 6 / BLAS_SPEEDUP + 3 * size**2


def _independent_set(graph: sparse.csr_array) -> np.ndarray:
    degree = np.diff(graph.indptr)
    chosen = degree == 0
    blocked = chosen.copy()
    if not chosen.all():
        blocked |= degree > 1.5 * np.median(degree[~chosen])
    order = np.argsort(degree, kind="stable")
    for unknown in order[~blocked[order]].tolist():
        if not blocked[unknown]:
            chosen[unknown] = True
            blocked[graph.indices[graph.indptr[unknown] : graph.indptr[unknown + 1]]] = True
    return chosen


def _without_loops(pattern: sparse.csr_array) -> sparse.csr_array:
    pattern = pattern.astype(bool)
    return sparse.csr_array(sparse.triu(pattern, 1) + sparse.tril(pattern, -1))
