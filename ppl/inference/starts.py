"""Finding a point of positive density for a chain to start from."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values, to_host
from ppl.distributions.supports import Integers
from ppl.errors import ModelError, quoted
from ppl.inference.transition import Compiler
from ppl.inference.turns import POSITION, trace_pieces
from ppl.keys import as_key, key_data
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point
from ppl.model.target import KEY, Site, Target, Term

ATTEMPTS = 300
LIFTS = 60


def start_chains(
    target: Target,
    init: Values,
    arrays: dict[str, np.ndarray],
    chains: int,
    rng: np.random.Generator,
    compiler: Compiler,
) -> tuple[list[Values], np.ndarray]:
    """A valid start for each chain, and its log density. If none, `arrays` may be to blame."""
    given, keys = given_start(target, init), key_data(rng, chains)
    search = compiler(
        lambda key, given: find_start(as_key(key), target, given), keys[0], given, optimised=False
    )
    found, repair = [to_host(search(key, given)) for key in keys], None
    for number, (values, terms) in enumerate(found):
        if not np.isfinite(terms).all() and any(s.free_size for s in _free(target, given)):
            repair = repair or compiler(partial(_repair, target), keys[0], given, values)
            if np.isfinite((mended := to_host(repair(keys[number], given, values)))[1]).all():
                found[number] = mended
        check_start(target, found[number][1], given, arrays)
    return [values for values, _ in found], np.array([terms.sum() for _, terms in found])


def start_densities(target: Target, places: list[Values], compiler: Compiler) -> np.ndarray:
    """The log density at each place. It is finite only where a kernel could start."""
    total = compiler(lambda x: _terms(target, x, x).sum(), places[0], optimised=False)
    return np.array([total(place) for place in places])


def given_start(target: Target, init: Values) -> Values:
    """The start values that the user or the model gives."""
    own = {name: site.start for name, site in target.sites.items() if site.start is not None}
    return target.conform(own | init)


def find_start(key: Array, target: Target, given: Values) -> tuple[Values, Array]:
    """Random values for the sites not `given`, and each term's log density there.

    The first attempts lie within 1 of the priors' centres, on the unconstrained scale. The next
    close in on those, and the rest range from a hundredth to a thousand. All the terms are finite
    unless every attempt failed.
    """

    def attempt(state: Array) -> Array:
        count, _, best = state
        values = _scatter(key, target, given, count)
        terms = _terms(target, given, values)
        # The attempt with the fewest bad terms is the one that shows what is really wrong.
        better = (count == 0) | (jnp.isfinite(terms).sum() > jnp.isfinite(best).sum())
        return count + 1, *jax.tree.map(partial(jnp.where, better), (values, terms), state[1:])

    def searching(state: Array) -> Array:
        return (state[0] < ATTEMPTS) & ~jnp.isfinite(state[2]).all()

    blank = {site.name: jnp.zeros(site.shape, site.value.dtype) for site in _free(target, given)}
    _, values, terms = jax.lax.while_loop(
        searching, attempt, (0, blank, jnp.full(len(target.terms), jnp.nan))
    )
    return given | values, terms


def _repair(target: Target, words: Array, given: Values, values: Values) -> tuple[Values, Array]:
    """Keep the elements that break nothing, and try the others afresh, half at a time."""
    coordinates, key = Coordinates(target, [s.name for s in _free(target, given)]), as_key(~words)
    totals = trace_pieces(coordinates).totals(np.arange(coordinates.size))

    def retry(count: Array, position: Array) -> Array:
        broken = ~jnp.isfinite(totals(Point(values | {POSITION: position})).sums)
        chosen = jax.random.bernoulli(
            jax.random.fold_in(key, 2 * ATTEMPTS + count), shape=broken.shape
        )
        fresh = coordinates.pack(given | _scatter(key, target, given, count))
        return jnp.where(broken & chosen, fresh, position)

    found, _ = coordinates.unpack(
        jax.lax.fori_loop(0, ATTEMPTS, retry, coordinates.pack(values)), values
    )
    return given | found, _terms(target, given, found)


def _free(target: Target, given: Values) -> list[Site]:
    return [site for site in target.sites.values() if site.name not in given]


def _scatter(key: Array, target: Target, given: Values, count: Array) -> Values:
    free = _free(target, given)
    sizes = np.array([site.free_size for site in free], int)
    owners = np.repeat(np.arange(len(free)), sizes)
    noise = jax.random.uniform(jax.random.fold_in(key, count), (2, len(owners)), float, -1, 1)
    discrete = np.array([site.support.discrete for site in free], bool)[owners]
    failed = count - (LIFTS if discrete.any() else 6)
    scattered = 0.5 + 2.5 * noise[0, np.searchsorted(owners, owners)]
    radii = 10 ** jnp.where(failed < 12, -jnp.maximum(failed, 0), scattered)
    if discrete.any():
        # Counts are raised first. A far start for their rate could take for ever to come back.
        radii = jnp.where(count < LIFTS, jnp.where(discrete, 2.0 ** (count // 3), 1), radii)
    offsets = jnp.split(jax.lax.optimization_barrier(radii * noise[1]), np.cumsum(sizes))
    point = Point(dict(given))
    for site, offset in zip(free, offsets, strict=False):
        offset = offset.reshape(site.free_shape)
        if site.support.discrete:
            own = jax.random.fold_in(key, ATTEMPTS + count)
            point.values[site.name] = _place_discrete(site, point, offset, own, count)
        else:
            value, _ = point.evaluate(site.support).constrain(offset)
            point.values[site.name] = value + point[site.location] if site.location else value
    return {site.name: point.values[site.name] for site in free}


def _terms(target: Target, given: Values, values: Values) -> Array:
    point = Point(given | values)
    return jnp.array([_judge(term, target, given, point) for term in target.terms], float)


def _place_discrete(site: Site, point: Point, offset: Array, key: Array, count: Array) -> Array:
    """By turns a draw from the prior, values near the top of the support, and near its bottom."""
    support = point.evaluate(site.support)
    if site.prior_draw:
        value = Point(point.values | {KEY: jax.random.bits(key, (2,), "uint32")})[site.prior_draw]
    else:
        value = support.constrain(offset)[0]
    if not isinstance(support, Integers):
        return value
    lift = jnp.ceil(jnp.max(jnp.abs(offset), initial=0))
    top = jnp.where(jnp.isfinite(support.high), support.high, value + lift)
    bottom = jnp.where(jnp.isfinite(support.low), support.low, value - lift)
    chosen = jnp.select([count % 3 == 1, count % 3 == 2], [top, bottom], value)
    return jnp.clip(chosen, support.low, support.high).astype(int)


def _judge(term: Term, target: Target, given: Values, point: Point) -> Array:
    """A term's log density, or NaN if its site was given on a bound, from which no step leads."""
    if term.name not in given or (site := target.sites[term.name]).support.discrete:
        return term.log_density(point)
    free = point.evaluate(site.support).unconstrain(point[site.value])
    return jnp.where(jnp.isfinite(free).all(), term.log_density(point), jnp.nan)


def check_start(
    target: Target, terms: np.ndarray, given: Values, arrays: dict[str, np.ndarray]
) -> None:
    for term, value in zip(target.terms, terms, strict=True):
        if np.isfinite(value):
            continue
        spoilt = [n for n, x in arrays.items() if x.dtype.kind == "f" and not np.isfinite(x).all()]
        if fixed := sorted(term.reads & given.keys()):
            hint = f"Check the start values given for {quoted(fixed)}: none may lie on a bound."
        elif spoilt:
            hint = f"The data in {quoted(spoilt)} hold NaN or infinite values."
        else:
            hint = "Check that its parameters are valid and its value possible, or give `init`."
        raise ModelError(
            f"No valid start was found: the log density of `{term.name}` is {value} at the best "
            f"of {ATTEMPTS} attempts.{term.source}\n{hint}"
        )
