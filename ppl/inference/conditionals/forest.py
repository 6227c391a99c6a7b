"""The conditional of discrete elements that are coupled in pairs, with no cycle among the pairs.

Chains that are written step by step are of this kind, and so are nested indicators. Sums pass from
the leaves to the roots, a level of all the trees at a time, and draws pass back.
"""

from collections.abc import Collection
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis.pieces import Pieces
from ppl.arrays import Array, Ints, Values
from ppl.distributions import Distribution
from ppl.distributions.special import safe_log
from ppl.errors import plural
from ppl.inference.conditionals.base import refusal
from ppl.inference.conditionals.enumerated import finite_range, is_finite, pieces_of
from ppl.inference.conditionals.weights import choose, possible, scaled, tabulate
from ppl.inference.transition import Info
from ppl.inference.turns import POSITION
from ppl.linalg.rows import add_at, take
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point
from ppl.model.target import Target

MAX_STATES, MAX_LEVELS = 64, 32


class ForestConditional:
    """Arrays are (state, parent's state, element), with the elements in order of their level.

    Neighbours lie on odd and even levels, so one pass tries a pair of states on all the pairs.
    """

    def __init__(
        self, coordinates: Coordinates, pieces: Pieces, depths: Ints, parents: Ints
    ) -> None:
        self._coordinates, self._odd, self._above = coordinates, depths % 2 == 1, parents
        self._low, self._counts = finite_range(coordinates.sites)
        self._states, self._order = int(self._counts.max()), np.argsort(depths, kind="stable")
        self._places = np.argsort(self._order)
        ends = np.searchsorted(depths[self._order], np.arange(depths.max() + 2))
        self._levels = [slice(*pair) for pair in pairwise(ends.tolist())]
        self._parents = [
            self._places[parents[self._order[level]]] - above.start
            for above, level in pairwise(self._levels)
        ]
        owned = pieces.owned_by(depths)
        each = [owned.at(self._position(k)) for k in range(4)] if self._states == 2 else [owned]
        self._totals, self._pass_cost = [p.totals(self._places) for p in each], each[0].cost
        self.cost = self._states**2 * (self._pass_cost + 10.0 * coordinates.size)
        self.description = f"{plural(coordinates.size, 'discrete unknown')}, summed along trees"

    def log_normaliser(self, point: Point) -> Array:
        table, rest, _ = self._table(point.values)
        return self._sum_upwards(table)[1] + rest

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        def draw_one(shares: Array, moved: Values) -> tuple[Values, Info]:
            table, _, nan = self._table(values | moved)
            weights, total = self._sum_upwards(table)
            states = [choose(weights[0][:, 0], shares[self._levels[0]])[0]]
            for own, level, parents in zip(
                weights[1:], self._levels[1:], self._parents, strict=True
            ):
                given = jnp.take_along_axis(own, take(states[-1], parents)[None, None], 1)[:, 0]
                states.append(choose(given, shares[level])[0])
            position = self._low + take(jnp.concatenate(states), self._places)
            valid = jnp.isfinite(total)
            return self._coordinates.unpack(position * 1.0, values)[0], Info(
                valid, nan=nan | ~valid
            )

        return jax.vmap(draw_one)(jax.random.uniform(key, (steps, self._coordinates.size)), path)

    def distribution(self, name: str, point: Point) -> Distribution:
        (site,) = self._coordinates.sites
        raise refusal([name], f"its elements depend on each other.{site.source}", "Gibbs")

    def _position(self, pair: Array) -> Array:
        """With the even levels at state `pair // states`, and the odd ones at `pair % states`."""
        even, odd = pair // self._states, pair % self._states
        return (self._low + even + self._odd * (odd - even)) * 1.0

    def _table(self, values: Values) -> tuple[Array, Array, Array]:
        """The pieces of each element and its parent; those of none; and whether any was NaN."""

        def at(number: int, pair: Array) -> tuple[Array, Array, Array]:
            position = self._position(pair)
            totals = self._totals[number](Point(values | {POSITION: position}))
            within = position < self._low + self._counts
            return (
                totals.log_densities,
                totals.rest,
                take(within & take(within, self._above), self._order),
            )

        if self._states == 2:
            table, rest, used = map(jnp.stack, zip(*map(at, range(4), range(4)), strict=True))
        else:
            table, rest, used = tabulate(lambda k: at(0, k), self._states**2, self._pass_cost)
        nan = jnp.any(used & ~(table < jnp.inf))
        table = jnp.where(used, possible(table), -jnp.inf)
        return table.reshape(self._states, self._states, -1), rest[0], nan

    def _sum_upwards(self, table: Array) -> tuple[list[Array], Array]:
        """Each level's log weights with its descendants summed out, and the log of the total."""
        weights, below = [], 0.0
        for depth, level in reversed(list(enumerate(self._levels))):
            own = table[..., level].swapaxes(0, 1) if depth % 2 else table[..., level]
            weights.append(own + below)
            shares, peaks = scaled(weights[-1])
            sums = peaks + safe_log(shares.sum(0))
            if depth:
                above = self._levels[depth - 1]
                zeros = jnp.zeros((above.stop - above.start, self._states))
                below = add_at(zeros, self._parents[depth - 1], sums.T).T[:, None]
        return weights[::-1], sums[0].sum()


def forest(target: Target, names: Collection[str]) -> ForestConditional | None:
    """None unless the couplings form shallow trees, with more joint values than a pair has."""
    if not all(is_finite(site, MAX_STATES) for site in target.select(names)):
        return None
    coordinates = Coordinates(target, names)
    pieces, counts = pieces_of(target, names), finite_range(coordinates.sites)[1]
    log_joint_states = np.bincount(pieces.components(), np.log(counts)).max()
    if log_joint_states < np.log(2.1 * counts.max() ** 2) or (links := pieces.pairs()) is None:
        return None
    rooted = _peel(links)
    return rooted and ForestConditional(coordinates, pieces, *rooted)


def _peel(links: sparse.csr_array) -> tuple[Ints, Ints] | None:
    """Each element's depth and parent, found by removing leaves. The roots are then central."""
    numbers = np.arange(links.shape[0])
    left, parents = np.ones(len(numbers), int), numbers.copy()
    rounds: list[Ints] = []
    leaves: Ints
    while (leaves := np.flatnonzero(left & (links @ left == 1))).size and len(rounds) < MAX_LEVELS:
        neighbours = (links @ (left * numbers))[leaves]
        lesser = np.isin(neighbours, leaves) & (leaves < neighbours)  # Of a last pair: the root.
        rounds.append(leaves[~lesser])
        parents[rounds[-1]], left[rounds[-1]] = neighbours[~lesser], 0
    if (left * (links @ left)).any():
        return None
    depths = np.zeros(len(numbers), int)
    for leaves in reversed(rounds):
        depths[leaves] = depths[parents[leaves]] + 1
    return depths, parents
