"""The conditional of finite discrete sites, from the density at every one of their values."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.pieces import Pieces, Totals
from ppl.arrays import Array, Ints, Values, to_host
from ppl.distributions import Bernoulli, Categorical, Distribution, supports
from ppl.distributions.base import restrict
from ppl.errors import plural
from ppl.inference.conditionals.base import refusal
from ppl.inference.conditionals.weights import (
    MAX_LISTED,
    Table,
    choose,
    log_total,
    possible,
    tabulate,
)
from ppl.inference.transition import Info
from ppl.inference.turns import POSITION, trace_pieces
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point
from ppl.model.program import Reusable
from ppl.model.target import Site, Target

MAX_STATES = 1_000_000
MAX_JOINT_STATES = 4096


class Weights(NamedTuple):
    table: Table
    """For each state and component, the pieces of the log density that read it."""
    rest: Array
    """The pieces that read none."""
    nan: Array
    """Whether some state was ruled out by a NaN."""


class EnumeratedConditional:
    """Elements that are coupled form a *component*. Each pass tries one state of them all."""

    def __init__(self, target: Target, names: Collection[str]) -> None:
        self._coordinates = coordinates = Coordinates(target, names)
        self._low, self._counts = finite_range(coordinates.sites)
        pieces = pieces_of(target, names)
        self._component = pieces.components()
        self._states = np.exp(np.minimum(np.bincount(self._component, np.log(self._counts)), 30))
        self._states = np.rint(self._states).astype(int)
        self.states = int(self._states.max(initial=1))
        self.coupled = len(self._states) < coordinates.size
        if self.coupled and self.states > MAX_JOINT_STATES:
            source = coordinates.sites[0].source
            fault = (
                f"its elements are coupled, with over {MAX_JOINT_STATES:,} joint values.{source}"
            )
            raise refusal(names, fault, "Gibbs")
        self._strides = _strides(self._component, self._counts)
        # One function for all states or, if they are few, a simplified one for each.
        few = range(self.states if self.states <= MAX_LISTED else 0)
        each = [pieces.at(self._position(state)) for state in few] or [pieces]
        self._totals, self._pass_cost = [p.totals(self._component) for p in each], each[0].cost
        self.cost = self.states * (self._pass_cost + 4.0 * len(self._states))
        self.description = f"{plural(coordinates.size, 'discrete unknown')}, enumerated"
        self._chances = Reusable(lambda v: jax.nn.softmax(jnp.array(self.log_weights(v).table), 0))

    def log_normaliser(self, point: Point) -> Array:
        weights, rest, _ = self.log_weights(point.values)
        return log_total(weights) + rest

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        def draw_one(levels: Array, moved: Values) -> tuple[Values, Info]:
            weights, _, nan = self.log_weights(values | moved)
            states, valid = choose(weights, levels)
            block, _ = self._coordinates.unpack(self._position(states[self._component]), values)
            return block, Info(valid.all(), nan=nan | ~valid.all())

        return jax.vmap(draw_one)(jax.random.uniform(key, (steps, len(self._states))), path)

    def distribution(self, name: str, point: Point) -> Distribution:
        (site,) = self._coordinates.sites
        if self.coupled:
            raise refusal([name], f"its elements depend on each other.{site.source}", "Gibbs")
        probs = to_host(self._chances(point.values))[:, self._component]
        probs = probs.T.reshape(*site.shape, self.states)
        if self.states == 2 and not self._low.any():
            return Bernoulli(probs[..., 1])
        return Categorical(probs, low=self._low.reshape(site.shape))

    def _position(self, states: Array) -> Array:
        return (
            self._low + (states // self._strides % self._counts if self.coupled else states)
        ) * 1.0

    def log_weights(self, values: Values) -> Weights:
        def at(add_up: Callable[[Point], Totals], state: Array) -> tuple[Array, Array, Array]:
            totals = add_up(Point(values | {POSITION: self._position(state)}))
            nan = jnp.any(~(totals.log_densities < jnp.inf) & (state < self._states))
            return restrict(possible(totals.sums), state < self._states), totals.rest, nan

        if self.states > MAX_LISTED:
            table, rest, nan = tabulate(partial(at, self._totals[0]), self.states, self._pass_cost)
            return Weights(table, rest[0], nan.any())
        table, rest, nan = zip(*map(at, self._totals, range(self.states)), strict=True)
        return Weights(list(table), rest[0], jnp.array(nan).any())


def pieces_of(target: Target, names: Collection[str]) -> Pieces:
    if (key := ("pieces", frozenset(names))) not in target.derived:
        target.derived[key] = trace_pieces(Coordinates(target, names))
    return target.derived[key]


def is_finite(site: Site, most: int = MAX_STATES) -> bool:
    """Whether each element has a list of values that is fixed, and short enough to go through."""
    support = site.support
    if not isinstance(support, supports.Integers) or support.low.reads or support.high.reads:
        return False
    return bool(np.all(support.high.value - support.low.value < most))


def finite_range(sites: Sequence[Site]) -> tuple[Ints, Ints]:
    """Each element's least value and its number of values, or a `NotConjugateError`."""
    for site in sites:
        if not is_finite(site):
            fault = f"`{site.name}` has no fixed list of up to {MAX_STATES:,} values.{site.source}"
            raise refusal([site.name for site in sites], fault, "Slice")
    ends = [
        [np.broadcast_to(end.value, site.shape).ravel() for end in jax.tree.leaves(site.support)]
        for site in sites
    ]
    low, high = np.concatenate(ends, axis=1).astype(int)
    return low, high - low + 1


def _strides(component: Ints, counts: Ints) -> Ints:
    """Each element's place value, when a component's state is read as a mixed-radix number."""
    order = np.argsort(component, kind="stable")
    before = np.cumsum(np.log(counts[order])) - np.log(counts[order])
    strides = np.empty_like(counts)
    strides[order] = np.rint(
        np.exp(before - before[np.searchsorted(component[order], component[order])])
    )
    return strides
