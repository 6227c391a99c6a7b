"""The conditional of finite discrete sites, from the density at every one of their values."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial, reduce

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Ints, Values, to_host
from ppl.distributions import Bernoulli, Categorical, Distribution, supports
from ppl.distributions.base import restrict
from ppl.errors import plural
from ppl.inference.conditionals.base import refusal
from ppl.inference.transition import Info
from ppl.inference.turns import POSITION, trace_pieces
from ppl.model.coordinates import Coordinates, untrapped
from ppl.model.graph import Point
from ppl.model.target import Site, Target

MAX_STATES, MAX_UNROLLED = 1_000_000, 8
MAX_JOINT_STATES = 4096
BATCH_OPERATIONS = 4_000_000


class EnumeratedConditional:
    """Elements that are coupled form a *component*. Each pass tries one state of them all."""

    def __init__(self, target: Target, names: Collection[str]) -> None:
        self._coordinates = coordinates = Coordinates(target, names)
        self._low, self._counts = finite_range(coordinates.sites)
        pieces = trace_pieces(coordinates)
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
        self._pieces = pieces
        self.cost = self.states * (pieces.cost + 10.0 * len(self._states))
        self.description = f"{plural(coordinates.size, 'discrete unknown')}, enumerated"

    def log_normaliser(self, point: Point) -> Array:
        weights, rest = self.log_weights(point.values)
        return _log_product_of_sums(possible(weights)) + rest

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        def draw_one(levels: Array, moved: Values) -> tuple[Values, Info]:
            weights, _ = self.log_weights(values | moved)
            states, valid = choose(weights, levels)
            block, _ = self._coordinates.unpack(self._position(states[self._component]), values)
            return block, Info(valid.all(), nan=jnp.isnan(weights).any() | ~valid.all())

        return jax.vmap(draw_one)(jax.random.uniform(key, (steps, len(self._states))), path)

    def distribution(self, name: str, point: Point) -> Distribution:
        (site,) = self._coordinates.sites
        if self.coupled:
            raise refusal([name], f"its elements depend on each other.{site.source}", "Gibbs")
        weights = to_host(jax.jit(lambda v: possible(self.log_weights(v)[0]))(point.values))
        weights = weights[:, self._component].T.reshape(*site.shape, self.states)
        probs = to_host(jax.nn.softmax(weights))
        if self.states == 2 and not self._low.any():
            return Bernoulli(probs[..., 1])
        return Categorical(probs, low=self._low.reshape(site.shape))

    def _position(self, states: Array) -> Array:
        return (
            self._low + (states // self._strides % self._counts if self.coupled else states)
        ) * 1.0

    def log_weights(self, values: Values) -> tuple[Array, Array]:
        """For each state and component, the pieces that read it; and the pieces that read none."""

        def at(totals: Callable[[Point], tuple[Array, Array]], state: Array) -> tuple[Array, Array]:
            weights, rest = totals(Point(values | {POSITION: self._position(state)}))
            return restrict(untrapped(weights), state < self._states), rest

        if self.states > MAX_UNROLLED:
            weights, rest = tabulate(partial(at, self._totals[0]), self.states, self._pieces.cost)
            return weights, rest[0]
        rows, rest = zip(*map(at, self._totals, range(self.states)), strict=True)
        return jnp.stack(rows), rest[0]

    @cached_property
    def _totals(self) -> list[Callable[[Point], tuple[Array, Array]]]:
        """One function for all states or, if they are few, a simplified one for each."""
        few = range(self.states if self.states <= MAX_UNROLLED else 0)
        pieces = [self._pieces.at(self._position(state)) for state in few] or [self._pieces]
        return [each.totals(self._component) for each in pieces]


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


def tabulate(function: Callable[[Array], Array], count: int, cost: float) -> Array:
    """`function` at 0, 1, ..., `count - 1`, as many at a time as fit in cache."""
    batch = int(np.clip(BATCH_OPERATIONS / (cost + 1), 1, count))
    return jax.lax.map(function, jnp.arange(count), batch_size=batch)


def possible(log_weights: Array) -> Array:
    return jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights)


def choose(log_weights: Array, levels: Array) -> tuple[Array, Array]:
    """A row for each column, at uniform `levels`, and whether the column has any weight."""
    log_weights = possible(log_weights)
    below = jnp.cumsum(jnp.exp(log_weights - log_weights.max(0)), axis=0)
    return jnp.sum(below <= levels * below[-1], axis=0), below[-1] > 0


def _log_product_of_sums(log_weights: Array) -> Array:
    """Of the columns. Scaled, each sum is between 1 and the rows, so eight can share a log."""
    peaks = jax.lax.stop_gradient(log_weights.max(0))
    sums = jnp.sum(jnp.exp(log_weights - jnp.where(peaks == -jnp.inf, 0, peaks)), axis=0)
    if len(sums) > 64 and len(log_weights) < 10_000:
        sums = reduce(
            jnp.multiply, jnp.pad(sums, (0, -len(sums) % 8), constant_values=1).reshape(8, -1)
        )
    return jnp.sum(peaks) + jnp.sum(jnp.log(sums))


def _strides(component: Ints, counts: Ints) -> Ints:
    """Each element's place value, when a component's state is read as a mixed-radix number."""
    order = np.argsort(component, kind="stable")
    before = np.cumsum(np.log(counts[order])) - np.log(counts[order])
    strides = np.empty_like(counts)
    strides[order] = np.rint(
        np.exp(before - before[np.searchsorted(component[order], component[order])])
    )
    return strides
