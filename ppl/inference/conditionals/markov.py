"""The conditional of a Markov chain's path, by forward filtering and backward sampling."""

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.distributions import Distribution, MarkovChain
from ppl.distributions.special import log_sum, safe_log
from ppl.errors import NotConjugateError, plural
from ppl.inference.conditionals.base import refusal
from ppl.inference.conditionals.enumerated import EnumeratedConditional, choose, possible
from ppl.inference.transition import Info
from ppl.linalg.rows import batch_last
from ppl.model.graph import Point
from ppl.model.target import Law, Site, Target

RARE = 1e-25  # With every transition likelier, a state whose probability underflows is not missed.


class MarkovConditional:
    """For a path whose children each read one step of it. Arrays are (time, state, path, ...)."""

    def __init__(self, site: Site, law: Law, emissions: EnumeratedConditional) -> None:
        self._site, self._law, self._emissions = site, law, emissions
        self.cost = emissions.cost + 4.0 * site.value.size * emissions.states**2
        self.description = f"a Markov chain of {plural(site.shape[-1], 'step')}, filtered"

    def log_normaliser(self, point: Point) -> Array:
        *tables, rest = self._tables(point.values)
        return batch_last(lambda *tables: _forward(*tables)[1])(*tables) + rest

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        def draw_one(levels: Array, moved: Values) -> tuple[Array, Array]:
            states, total = batch_last(_sample)(*self._tables(values | moved)[:-1], levels)
            return states.T.reshape(self._site.shape), jnp.isfinite(total)

        length = self._site.shape[-1]
        levels = jax.random.uniform(key, (length, self._site.value.size // length, steps))
        states, valid = jax.vmap(draw_one, (2, 0))(levels, path)
        return {self._site.name: states}, Info(valid, nan=~valid)

    def distribution(self, name: str, point: Point) -> Distribution:
        fault = f"it is a Markov chain that changes with time.{self._site.source}"
        raise refusal([name], fault, "Gibbs")

    def _tables(self, values: Values) -> tuple[Array, Array, Array, Array]:
        """The first chances, the transitions and the log emissions; and all that is constant."""
        (*batch, length), states = self._site.shape, self._emissions.states
        prior = MarkovChain(**Point(values).evaluate(self._law.parameters))
        initial = jnp.broadcast_to(prior.initial, (*batch, states)).reshape(-1, states)
        moves = prior.transition
        moves = jnp.broadcast_to(moves, (*batch, states, states)) if moves.ndim > 2 else moves
        emissions, rest = self._emissions.log_weights(values)
        return (
            initial.T,
            jnp.moveaxis(jnp.reshape(moves, (-1, states, states)), 0, -1),
            jnp.moveaxis(possible(emissions).reshape(states, -1, length), -1, 0),
            jnp.where(jnp.all(prior.valid()), rest, -jnp.inf),
        )


def markov_chain(target: Target, site: Site) -> MarkovConditional | None:
    own = next((term for term in target.terms if term.name == site.name), None)
    if not (own and own.law and own.law.family is MarkovChain) or own.observed or own.law.weight:
        return None
    others = Target(target.sites, tuple(term for term in target.terms if term is not own))
    try:
        emissions = EnumeratedConditional(others, [site.name])
    except NotConjugateError:
        return None
    return None if emissions.coupled else MarkovConditional(site, own.law, emissions)


def _forward(initial: Array, moves: Array, emissions: Array) -> tuple[Array, Array]:
    """The log filtered chances at each step, and the log of the total weight."""
    return jax.lax.cond(jnp.min(moves) > RARE, _scaled, _in_logs, initial, moves, emissions)


def _scaled(initial: Array, moves: Array, emissions: Array) -> tuple[Array, Array]:
    def step(ahead: Array, weights: Array) -> tuple[Array, Array]:
        joint = ahead * weights
        total = sum(joint)
        return sum(x * row for x, row in zip(joint, moves, strict=True)) / total, (joint, total)

    # The first chances may be zero, so they join the first emissions before those are scaled.
    emissions = emissions.at[0].add(safe_log(initial))
    peaks = jax.lax.stop_gradient(emissions.max(1))
    weights = jnp.exp(emissions - peaks[:, None])
    _, (joint, totals) = jax.lax.scan(step, jnp.ones(emissions.shape[1:]), weights)
    total = jnp.sum(peaks + jnp.log(totals), (0, 1))
    return safe_log(joint), jnp.where(jnp.any(peaks == -jnp.inf, (0, 1)), -jnp.inf, total)


def _in_logs(initial: Array, moves: Array, emissions: Array) -> tuple[Array, Array]:
    def step(ahead: Array, weights: Array) -> tuple[Array, Array]:
        joint = ahead + weights
        return log_sum(jnp.moveaxis(joint[:, None] + safe_log(moves), 0, -1)), joint

    _, joint = jax.lax.scan(step, safe_log(initial), emissions)
    return joint, log_sum(jnp.moveaxis(joint[-1], 0, -1)).sum(0)


def _sample(initial: Array, moves: Array, emissions: Array, levels: Array) -> tuple[Array, Array]:
    filtered, total = _forward(initial, moves, emissions)
    into = jnp.moveaxis(safe_log(moves), 1, 0)

    def step(towards: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        state, _ = choose(inputs[0] + towards, inputs[1])
        return jnp.select([state == k for k in range(len(into))], list(into)), state

    start = jnp.zeros(filtered.shape[1:])
    return jax.lax.scan(step, start, (filtered, levels), reverse=True)[1], total
