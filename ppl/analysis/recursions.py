"""A linear recursion in `lax.scan`, with its states as the unknowns in place of its shocks.

Each element of the state must either be driven by one shock of its own at every step, or be a
lag: a function of earlier states that no shock enters. All steps are then taken side by side.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis.affine import obstacles
from ppl.analysis.centring import Centring, is_invertible, slope_along
from ppl.analysis.dependence import Dependence
from ppl.arrays import Array, Values
from ppl.model import graph
from ppl.model.graph import Node, Point, Var
from ppl.model.target import Site, Target

PAST = "<past>"


def unrolled(target: Target, node: Node, shocks: Sequence[Site]) -> Centring | None:
    """For a `scan` node, and the sites that may drive it."""
    loop = node.loop()
    if node.params["reverse"] or not loop.initial or any(v.dtype.kind != "f" for v in loop.initial):
        return None
    ends = np.cumsum([var.size for var in loop.initial])
    shape, count = (loop.length, int(ends[-1])), len(loop.initial)

    def unpack(state: Array) -> list[Array]:
        parts = zip(jnp.split(state, ends[:-1], -1), loop.initial, strict=True)
        return [part.reshape(state.shape[:-1] + var.shape) for part, var in parts]

    def step(shared: list[Array], state: Array, inputs: list[Array]) -> list[Array]:
        return loop.body(*shared, *unpack(state), *inputs)

    past, initial = graph.trace(lambda: graph.latent(PAST, shape, float))[0], _pack(loop.initial)
    results = graph.extend(jax.vmap(step, (None, 0, 0)), loop.shared, past, loop.stacked)
    following = graph.extend(jax.vmap(_flatten), results[:count])
    if any(obstacles([following], [PAST, *(site.name for site in shocks)])):
        return None
    if not (found := _drivers(following, initial, past, shocks)):
        return None
    places, driven, depth = found

    def own(sites: Values) -> Array:
        """The elements of the sites that stand for the driven states, with 0 for the lags."""
        return sum(jnp.append(jnp.ravel(sites[name]), 0)[at] for name, at in places.items())

    def placed(sites: Values, states: Array) -> Values:
        return {name: _put(sites[name], at, states) for name, at in places.items()}

    def before(states: Var) -> dict[Var, Var]:
        return {past: graph.extend(lambda x, first: jnp.vstack([first, x[:-1]]), states, initial)}

    new = {name: target.sites[name].value for name in places}
    states = graph.extend(own, new)
    for _ in range(depth):
        lags = graph.substitute(following, before(states))
        states = graph.extend(lambda x, lags: jnp.where(driven, x, lags), states, lags)

    sources = [past, *(site.value for site in target.select(following.reads - {PAST}))]
    units = {
        name: np.isin(np.arange(v.size), places[name]).reshape(v.shape) for name, v in new.items()
    }
    slopes = slope_along(following, sources, {name: 1.0 * unit for name, unit in units.items()})
    slopes = graph.extend(lambda x: x[:, driven], slopes)
    if PAST in slopes.reads or not is_invertible(target, slopes):
        return None

    def standing_for(values: dict[str, Var]) -> dict[Var, Var]:
        return before(states) | {new[name]: var for name, var in values.items()}

    def needed(sites: Values, states: Array, unshocked: Array, slopes: Array) -> Values:
        gaps = (states - unshocked)[:, driven] / slopes
        return placed(sites, jnp.zeros(shape).at[:, driven].set(gaps))

    silent = graph.extend(lambda sites: placed(sites, jnp.zeros(shape)), new)
    old = graph.extend(
        needed, new, states, graph.substitute(following, standing_for(silent)), slopes
    )
    paths = graph.extend(unpack, states)
    changes = standing_for(old) | dict(zip(results, paths, strict=False))
    outputs = graph.extend(lambda x: unpack(x[-1]), states) + graph.substitute(
        results[count:], changes
    )

    def forward(values: Values) -> Values:
        def advance(state: Array, inputs: list[Array]) -> tuple[Array, Array]:
            return (_flatten(step(shared, state, inputs)[:count]),) * 2

        shared, first, stacked = Point(values).evaluate((loop.shared, initial, loop.stacked))
        return placed(values, jax.lax.scan(advance, first, stacked, loop.length)[1])

    return Centring(forward, old, dict(zip(node.outputs, outputs, strict=True)), slopes)


def _drivers(following: Var, initial: Var, past: Var, shocks: Sequence[Site]) -> Any:
    """Each site's element that drives each state, or -1; which are driven; and the longest lag."""
    (length, width), places = past.shape, {}
    for site in shocks:
        pattern, opening = map(Dependence(site.value), (following, initial))
        if pattern is None or opening is None or np.diff(pattern.indptr).max() > 1:
            return None
        used = np.concatenate([pattern.indices, np.unique(opening.indices)])
        if len(np.unique(used)) < len(used):
            return None
        if pattern.nnz:
            at = np.full(past.size, -1)
            at[np.diff(pattern.indptr) > 0] = pattern.indices
            places[site.name] = at.reshape(past.shape)
    counts = sum((at >= 0 for at in places.values()), np.zeros(past.shape, int))
    if not places or counts.max() > 1 or np.any(counts != counts[0]):
        return None
    if (pattern := Dependence(past)(following)) is None:
        return None
    rows, columns = pattern.tocoo().coords
    feeds = sparse.csr_array((np.ones(len(rows)), (rows % width, columns % width)), (width, width))
    waiting = counts[0] == 0
    for depth in range(min(width, length) + 1):
        if not waiting.any():
            return places, counts[0] == 1, depth
        waiting &= feeds @ waiting > 0
    return None


def _flatten(parts: list[Array]) -> Array:
    return jnp.concatenate([jnp.ravel(part) for part in parts])


def _pack(parts: list[Var]) -> Var:
    return graph.extend(_flatten, parts)


def _put(site: Array, places: np.ndarray, states: Array) -> Array:
    flat = jnp.ravel(site).at[places[places >= 0]].set(states[places >= 0])
    return flat.reshape(np.shape(site))
