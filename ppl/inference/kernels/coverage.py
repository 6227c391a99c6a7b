"""Looking for values that a fixed proposal cannot reach."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array
from ppl.distributions import Distribution
from ppl.inference.starts import find_start, given_start
from ppl.keys import as_key
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point
from ppl.model.program import Program
from ppl.model.target import Target

MAX_INTEGERS, SCATTERED = 1000, 500
STARTS = 8  # Of the other sites, which may set this one's bounds.
DISTANCES = 10.0 ** np.arange(-6, 7)


def missed_value(target: Target, name: str, proposal: Distribution) -> float | None:
    """A value of an element at which the target is positive and the proposal is not, if found.

    The search runs around a start and the ends of both supports. It evaluates the density, because
    a site's declared support may be wider than its real one.
    """
    site, coordinates = target.sites[name], Coordinates(target, [name])
    steps = np.arange(MAX_INTEGERS) if site.support.discrete else DISTANCES
    offsets = np.stack([steps, -steps], axis=1).ravel()
    noise = np.random.default_rng(0).normal(
        size=(SCATTERED, coordinates.size if coordinates.size < 100 else 1)
    )

    def search(words: Array) -> Array:
        values, _ = find_start(as_key(words), target, given_start(target, {}))
        support, start = Point(values).evaluate(site.support), coordinates.pack(values)

        def missed(x: Array) -> Array:
            impossible = proposal.log_prob(x) == -jnp.inf
            impossible = impossible.reshape(impossible.shape + (1,) * proposal.event_ndim)
            positive = jnp.isfinite(coordinates.target.log_density(values | {name: x}))
            return jnp.nanmax(jnp.where(impossible & positive, x, jnp.nan))

        def scattered(shift: Array) -> Array:
            return missed(coordinates.unpack(start + shift, values)[0][name])

        def near(end: Array, offset: Array) -> Array:
            x = end + offset * (1 if site.support.discrete else jnp.maximum(abs(end), 1))
            usable = jnp.isfinite(x) & support.contains(x) & (proposal.log_prob(x) == -jnp.inf)
            return missed(jnp.where(usable, x, values[name]))

        found = jax.lax.map(scattered, noise * np.geomspace(0.3, 10, SCATTERED)[:, None])
        if proposal.event_ndim or support.event_ndim:
            return found
        bounds = [*jax.tree.leaves((proposal.support, support)), 0.0]
        ends = jnp.array([jnp.broadcast_to(bound, site.shape) for bound in bounds], float)
        return jnp.append(
            jax.lax.map(lambda end: jax.lax.map(partial(near, end), offsets), ends), found
        )

    keys = np.arange(2 * (1 if target.isolates([name]) else STARTS), dtype=np.uint32).reshape(-1, 2)
    program = Program(search, keys[0])
    found = np.ravel([program(key) for key in keys])
    return next(iter(found[~np.isnan(found)].tolist()), None)
