"""The conditional of a Markov chain's path, by forward filtering and backward sampling."""

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.distributions import Distribution, MarkovChain
from ppl.distributions.special import log_sum, safe_log
from ppl.errors import NotConjugateError, plural
from ppl.inference.conditionals.base import refusal
from ppl.inference.conditionals.enumerated import EnumeratedConditional
from ppl.inference.conditionals.weights import choose, locate, scaled
from ppl.inference.transition import Info
from ppl.linalg.rows import batch_last
from ppl.model import graph
from ppl.model.graph import Point, Var
from ppl.model.target import Law, Site, Target


class MarkovConditional:
    """For a path whose children each read one step of it. Arrays are (time, state, path, ...).

    Filtering is in scaled probabilities, unless some transition is impossible: a state whose
    probability had underflowed could then never come back, so it is in logarithms.
    """

    def __init__(
        self, site: Site, law: Law, emissions: EnumeratedConditional, in_logs: bool
    ) -> None:
        self._site, self._law, self._emissions, self._in_logs = site, law, emissions, in_logs
        self._filter = _filter_in_logs if in_logs else _filter_scaled
        self.cost = (
            emissions.cost + (10.0 if in_logs else 2.0) * site.value.size * emissions.states**2
        )
        self.description = f"a Markov chain of {plural(site.shape[-1], 'step')}, filtered"

    def log_normaliser(self, point: Point) -> Array:
        *tables, rest = self._tables(point.values)
        return batch_last(lambda *tables: self._filter(*tables)[1])(*tables) + rest

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        def draw_one(levels: Array, moved: Values) -> tuple[Array, Array]:
            *tables, rest = self._tables(values | moved)
            states, total = batch_last(self._sample)(*tables, levels)
            return states.T.reshape(self._site.shape), jnp.isfinite(total + rest)

        length = self._site.shape[-1]
        levels = jax.random.uniform(key, (length, self._site.value.size // length, steps))
        states, valid = jax.vmap(draw_one, (2, 0))(levels, path)
        return {self._site.name: states}, Info(valid, nan=~valid)

    def distribution(self, name: str, point: Point) -> Distribution:
        fault = f"it is a Markov chain that changes with time.{self._site.source}"
        raise refusal([name], fault, "Gibbs")

    def _tables(self, values: Values) -> tuple[Array, Array, Array]:
        """The transitions; the emissions, with the first chances; and a log factor for the rest."""
        (*batch, length), states = self._site.shape, self._emissions.states
        prior = MarkovChain(**Point(values).evaluate(self._law.parameters))
        first = safe_log(jnp.broadcast_to(prior.initial, (*batch, states)).reshape(-1, states, 1))
        moves = prior.transition
        moves = jnp.broadcast_to(moves, (*batch, states, states)) if moves.ndim > 2 else moves
        table, rest, _ = self._emissions.log_weights(values)
        rows = [
            row.reshape(-1, length) + jnp.where(np.arange(length) == 0, first[:, k], 0)
            for k, row in enumerate(table)
        ]
        if not self._in_logs:
            rows, peaks = scaled(rows)
            rest += jnp.where(
                jnp.min(moves) > 0, jnp.sum(jax.lax.optimization_barrier(peaks)), jnp.nan
            )
        emissions = jax.lax.optimization_barrier(rows)
        return (
            jnp.moveaxis(jnp.reshape(moves, (-1, states, states)), 0, -1),
            jnp.stack([row.T for row in emissions], axis=1),
            jnp.where(jnp.all(prior.valid()), rest, -jnp.inf),
        )

    def _sample(self, moves: Array, emissions: Array, levels: Array) -> tuple[Array, Array]:
        filtered, total = self._filter(moves, emissions)
        into = jnp.moveaxis(safe_log(moves) if self._in_logs else moves, 1, 0)

        def step(towards: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            if self._in_logs:
                state, _ = choose(list(inputs[0] + towards), inputs[1])
            else:
                state = locate(list(inputs[0] * towards), inputs[1])
            return jnp.select([state == k for k in range(len(into))], list(into)), state

        start = jnp.ones(filtered.shape[1:])
        return jax.lax.scan(step, start, (filtered, levels), reverse=True)[1], total


def markov_chain(target: Target, site: Site) -> MarkovConditional | None:
    own = next((term for term in target.terms if term.name == site.name), None)
    if not (own and own.law and own.law.family is MarkovChain) or own.observed or own.law.weight:
        return None
    try:
        emissions = EnumeratedConditional(target.without([own]), [site.name])
    except NotConjugateError:
        return None
    in_logs = _has_zeros(target, own.law.parameters["transition"])
    return None if emissions.coupled else MarkovConditional(site, own.law, emissions, in_logs)


def _has_zeros(target: Target, moves: Var) -> bool:
    """At one arbitrary point. This only picks the method: the scaled one refuses a zero."""
    sites = [site.value for site in target.select(moves.reads)]
    point = {var: graph.constant(np.full(var.shape, 0.3), var.dtype) for var in sites}
    with np.errstate(all="ignore"):
        return not np.all(graph.substitute(moves, point).value > 0)


def _filter_scaled(moves: Array, emissions: Array) -> tuple[Array, Array]:
    """The filtered chances at each step, up to a factor, and the log of the total weight."""

    def step(ahead: Array, weights: Array) -> tuple[Array, Array]:
        joint = ahead * weights
        total = sum(joint)
        return sum(x * row for x, row in zip(joint, moves, strict=True)) / total, (joint, total)

    _, (joint, totals) = jax.lax.scan(step, jnp.ones(emissions.shape[1:]), emissions)
    return joint, jnp.sum(jax.lax.optimization_barrier(jnp.log(totals)), (0, 1))


def _filter_in_logs(moves: Array, emissions: Array) -> tuple[Array, Array]:
    log_moves = safe_log(moves)

    def step(ahead: Array, weights: Array) -> tuple[Array, Array]:
        joint = ahead + weights
        return log_sum(jnp.moveaxis(joint[:, None] + log_moves, 0, -1)), joint

    _, joint = jax.lax.scan(step, jnp.zeros(emissions.shape[1:]), emissions)
    return joint, log_sum(jnp.moveaxis(joint[-1], 0, -1)).sum(0)
