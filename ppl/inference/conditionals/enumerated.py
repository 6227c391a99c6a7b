"""The conditional of finite discrete sites, from the density at every one of their values."""

from collections.abc import Callable, Collection

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Ints, Values, to_host
from ppl.distributions import Bernoulli, Categorical, Distribution, supports
from ppl.errors import plural
from ppl.inference.conditionals.base import refusal
from ppl.inference.transition import Info
from ppl.inference.turns import POSITION, trace_pieces
from ppl.model.coordinates import Coordinates, untrapped
from ppl.model.graph import Point
from ppl.model.target import Site, Target

MAX_STATES = 10_000
BATCH_OPERATIONS = 4_000_000


class EnumeratedConditional:
    """Elements that are coupled form a *component*. Each pass tries one state of them all."""

    def __init__(self, target: Target, names: Collection[str]) -> None:
        self._coordinates = coordinates = Coordinates(target, names)
        self._low, self._counts = finite_range(coordinates)
        pieces = trace_pieces(coordinates)
        self._component = pieces.components()
        self._states = np.exp(np.minimum(np.bincount(self._component, np.log(self._counts)), 30))
        self._states = np.rint(self._states).astype(int)
        self.states = int(self._states.max(initial=1))
        self.coupled = len(self._states) < coordinates.size
        if self.states > MAX_STATES:
            source = coordinates.sites[0].source
            fault = f"its elements are coupled, with over {MAX_STATES:,} joint values.{source}"
            raise refusal(names, fault, "Gibbs")
        self._strides = _strides(self._component, self._counts)
        self._totals, self._pass_cost = pieces.totals(self._component), pieces.cost
        self.cost = self.states * (pieces.cost + 10.0 * len(self._states))
        self.description = f"{plural(coordinates.size, 'discrete unknown')}, enumerated"

    def log_normaliser(self, point: Point) -> Array:
        weights, rest = self._log_weights(point.values)
        return jnp.sum(jax.nn.logsumexp(possible(weights), axis=0)) + rest

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        def draw_one(levels: Array, moved: Values) -> tuple[Values, Info]:
            weights, _ = self._log_weights(values | moved)
            states, valid = choose(weights, levels)
            block, _ = self._coordinates.unpack(self._position(states[self._component]), values)
            return block, Info(valid.all(), nan=jnp.isnan(weights).any() | ~valid.all())

        return jax.vmap(draw_one)(jax.random.uniform(key, (steps, len(self._states))), path)

    def distribution(self, name: str, point: Point) -> Distribution:
        (site,) = self._coordinates.sites
        if self.coupled:
            raise refusal([name], f"its elements depend on each other.{site.source}", "Gibbs")
        weights = to_host(jax.jit(lambda v: possible(self._log_weights(v)[0]))(point.values))
        weights = weights[:, self._component].T.reshape(*site.shape, self.states)
        probs = to_host(jax.nn.softmax(weights))
        if self.states == 2 and not self._low.any():
            return Bernoulli(probs[..., 1])
        return Categorical(probs, low=self._low.reshape(site.shape))

    def _position(self, states: Array) -> Array:
        return (
            self._low + (states // self._strides % self._counts if self.coupled else states)
        ) * 1.0

    def _log_weights(self, values: Values) -> tuple[Array, Array]:
        """For each state and component, the pieces that read it; and the pieces that read none."""

        def at(state: Array) -> tuple[Array, Array]:
            weights, rest = self._totals(Point(values | {POSITION: self._position(state)}))
            return jnp.where(state < self._states, untrapped(weights), -jnp.inf), rest

        weights, rest = tabulate(at, self.states, self._pass_cost)
        return weights, rest[0]


def is_finite(site: Site) -> bool:
    """Whether each element has a list of values that is fixed, and short enough to go through."""
    support = site.support
    if not isinstance(support, supports.Integers) or support.low.reads or support.high.reads:
        return False
    return bool(np.all(support.high.value - support.low.value < MAX_STATES))


def finite_range(coordinates: Coordinates) -> tuple[Ints, Ints]:
    """Each element's least value and its number of values, or a `NotConjugateError`."""
    for site in coordinates.sites:
        if not is_finite(site):
            fault = f"`{site.name}` has no fixed list of up to {MAX_STATES:,} values.{site.source}"
            raise refusal([site.name for site in coordinates.sites], fault, "Slice")
    ends = [
        [np.broadcast_to(end.value, site.shape).ravel() for end in jax.tree.leaves(site.support)]
        for site in coordinates.sites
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


def _strides(component: Ints, counts: Ints) -> Ints:
    """Each element's place value, when a component's state is read as a mixed-radix number."""
    order = np.argsort(component, kind="stable")
    before = np.cumsum(np.log(counts[order])) - np.log(counts[order])
    strides = np.empty_like(counts)
    strides[order] = np.rint(
        np.exp(before - before[np.searchsorted(component[order], component[order])])
    )
    return strides
