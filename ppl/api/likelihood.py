"""The pointwise likelihood, with the discrete latents of single observations summed out.

Given its own label, an observation can be far too well explained for importance sampling to leave
it out. A *unit* is a set of discrete elements that observations read together. Each observation
is scored by its probability given all else but its unit, which is exact for leave-one-out.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis.dependence import Dependence
from ppl.analysis.pieces import Pieces
from ppl.arrays import Array, Ints, entry_rows
from ppl.errors import ModelError
from ppl.inference.conditionals.enumerated import finite_range, is_finite
from ppl.model import graph
from ppl.model.graph import Point, Var
from ppl.model.target import Site, Target
from ppl.model.tracing import Traced
from ppl.results.loo import Likelihood

MAX_PASSES = 4096  # Over the data, for each draw. Past it the latents stay at their draws.
STATES = "<states>"


def likelihood(traced: Traced, site: str) -> Likelihood:
    statement = traced.statements[site]
    seen = np.ones(statement.events, bool)
    if statement.gaps:
        missing = np.isnan(statement.gaps.data).reshape(*seen.shape, -1)
        if np.any(missing.any(-1) != missing.all(-1)):
            raise ModelError(
                f"`{site}` has a partly missing value, whose likelihood cannot be separated from "
                f"that of its imputed entries.{statement.source}"
            )
        seen = np.asarray(~missing.any(-1))
    logs = _sum_out(traced.target, site, graph.extend(jnp.ravel, traced.likelihoods[site]))
    if logs.size > seen.sum():
        logs = graph.extend(lambda x: x[np.flatnonzero(seen)], logs)
    return Likelihood(site, logs, seen)


def _sum_out(target: Target, scored: str, logs: Var) -> Var:
    patterns = {
        site: Dependence(site.value)(logs)
        for site in target.select(logs.reads - {scored})
        if is_finite(site, MAX_PASSES) and site.value.size > 1
    }
    local = {s: p for s, p in patterns.items() if p is not None and _is_local(p)}
    if not local:
        return logs
    units = _Units(list(local), sparse.hstack(list(local.values()), format="csr"))
    if units.most_states > MAX_PASSES:
        return logs
    terms = target.touching([site.name for site in local]).terms
    (states, values), _ = graph.trace(
        lambda: (x := graph.latent(STATES, (units.count,), int), units.values(x))
    )
    tried, others = graph.substitute(
        (logs, [term.total for term in terms if term.name != scored]),
        {site.value: value for site, value in zip(local, values, strict=True)},
    )
    pieces = Pieces(others, states)
    colours, totals = pieces.colours(), pieces.totals(np.arange(units.count))
    passes = (colours.max() + 1) * units.most_states
    if passes > MAX_PASSES:
        return logs

    def summed(latents: dict[str, Array]) -> Array:
        # Units of one colour are independent given the rest, so they try each state together.
        drawn = units.states(latents) if colours.any() else 0

        def add_state(k: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
            colour, state = divmod(k, units.most_states)
            moving = (colours == colour) & (state < units.sizes)
            point = Point(latents | {STATES: jnp.where(moving, state, drawn)})
            prior = jnp.where(moving, totals(point).log_densities, -jnp.inf)
            parts = units.with_and_without(prior, point[tried])
            return jnp.logaddexp(sums[0], parts[0]), jnp.logaddexp(sums[1], parts[1])

        empty = jnp.full(logs.size, -jnp.inf)
        whole, without = jax.lax.fori_loop(0, passes, add_state, (empty, empty))
        plain = Point(latents | {STATES: jnp.zeros(units.count, int) + drawn})[tried]
        return jnp.where(units.of_event < 0, plain, whole - without)

    return target.trace(summed)


def _is_local(pattern: sparse.csr_array) -> bool:
    return np.diff(pattern.indptr).max(initial=0) == 1


class _Units:
    """A unit's state is a number in mixed radix, with a digit for each of its elements."""

    def __init__(self, sites: Sequence[Site], pattern: sparse.csr_array) -> None:
        self._sites = sites
        self._low, self._radix = finite_range(sites)
        links = pattern.indices[pattern.indptr[entry_rows(pattern)]], pattern.indices
        together = sparse.coo_array((pattern.data, links), (pattern.shape[1],) * 2)
        self.count, self._unit = sparse.csgraph.connected_components(together, directed=False)
        self.of_event: Ints = np.full(pattern.shape[0], -1)
        self.of_event[entry_rows(pattern)] = self._unit[pattern.indices]
        sizes, strides = [1] * self.count, []
        for unit, radix in zip(self._unit.tolist(), self._radix.tolist(), strict=True):
            strides.append(sizes[unit])
            sizes[unit] = min(sizes[unit] * radix, MAX_PASSES + 1)
        self.sizes, self._strides, self.most_states = np.array(sizes), np.array(strides), max(sizes)

    def values(self, states: Array) -> list[Array]:
        flat = self._low + states[self._unit] // self._strides % self._radix
        parts = jnp.split(flat, np.cumsum([site.value.size for site in self._sites])[:-1])
        return [part.reshape(site.shape) for site, part in zip(self._sites, parts, strict=True)]

    def states(self, latents: dict[str, Array]) -> Array:
        flat = jnp.concatenate([jnp.ravel(latents[site.name]) for site in self._sites])
        return jnp.zeros(self.count, int).at[self._unit].add((flat - self._low) * self._strides)

    def with_and_without(self, prior: Array, logs: Array) -> tuple[Array, Array]:
        """For each event, the log weight of its unit's state, with and without that event."""
        unit, belongs = np.maximum(self.of_event, 0), self.of_event >= 0
        prior, logs = (jnp.where(x < jnp.inf, x, -jnp.inf) for x in (prior[unit], logs))
        if np.bincount(unit[belongs]).max() == 1:
            return prior + logs, prior
        # An impossible event cannot be subtracted again, so those are counted apart.
        impossible = logs == -jnp.inf

        def of_others(x: Array) -> Array:
            return jnp.zeros(self.count).at[unit].add(x * belongs)[unit] - x

        rest = prior + of_others(jnp.where(impossible, 0, logs))
        rest = jnp.where(of_others(impossible * 1.0) > 0, -jnp.inf, rest)
        return rest + logs, rest
