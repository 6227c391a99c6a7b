"""Looking for values that a fixed proposal cannot reach."""

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array
from ppl.distributions import Distribution
from ppl.inference.starts import find_start, given_start
from ppl.keys import as_key
from ppl.model.graph import Point
from ppl.model.program import Program
from ppl.model.target import Target

MAX_INTEGERS = 1000
STARTS = 8  # Of the other sites, which may set this one's bounds.
DISTANCES = 10.0 ** np.arange(-6, 7)


def missed_value(target: Target, name: str, proposal: Distribution) -> float | None:
    """A value of an element at which the target is positive and the proposal is not, if found.

    The search runs around the ends of both supports. It evaluates the density, because a site's
    declared support may be wider than its real one.
    """
    if proposal.event_ndim:
        return None
    site, touching = target.sites[name], target.touching([name])
    steps = np.arange(MAX_INTEGERS) if site.support.discrete else DISTANCES
    offsets = np.stack([steps, -steps], axis=1).ravel()

    def search(words: Array) -> Array:
        values, _ = find_start(as_key(words), target, given_start(target, {}))
        support = Point(values).evaluate(site.support)
        bounds = [*jax.tree.leaves((proposal.support, support)), 0.0]
        ends = jnp.array([jnp.broadcast_to(bound, site.shape) for bound in bounds], float)

        def probe(end: Array, offset: Array) -> Array:
            x = end + offset * (1 if site.support.discrete else jnp.maximum(abs(end), 1))
            missed = jnp.isfinite(x) & support.contains(x) & (proposal.log_prob(x) == -jnp.inf)
            moved = values | {name: jnp.where(missed, x, values[name])}
            found = missed & jnp.isfinite(touching.log_density(moved))
            return jnp.nanmax(jnp.where(found, x, jnp.nan))

        return jax.lax.map(lambda end: jax.lax.map(lambda o: probe(end, o), offsets), ends)

    keys = np.arange(2 * (1 if target.isolates([name]) else STARTS), dtype=np.uint32).reshape(-1, 2)
    program = Program(search, keys[0])
    found = np.ravel([program(key) for key in keys])
    return next(iter(found[~np.isnan(found)].tolist()), None)
