"""Finding a point of positive density for a chain to start from."""

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.errors import ModelError, quoted
from ppl.model.coordinates import require_continuous
from ppl.model.graph import Point
from ppl.model.target import Target, Term

ATTEMPTS = 300


def find_start(key: Array, target: Target, given: Values) -> tuple[Values, Array]:
    """Random values for the sites not `given`, and each term's log density there.

    The first attempts lie within 1 of the priors' centres, on the unconstrained scale. Later ones
    range from a hundredth to a thousand. All the terms are finite unless every attempt failed.
    """
    free = [site for site in target.sites.values() if site.name not in given]
    require_continuous(free)
    ends = np.cumsum([site.free_size for site in free], dtype=int)

    def attempt(state: Array) -> Array:
        count, _, best = state
        noise = jax.random.uniform(
            jax.random.fold_in(key, count), (ends[-1:].sum() + len(free),), float, -1, 1
        )
        radii = jnp.where(count < 5, 1, 10 ** (0.5 + 2.5 * noise[len(noise) - len(free) :]))
        point = Point(dict(given))
        for site, end, radius in zip(free, ends, radii, strict=True):
            offset = radius * noise[end - site.free_size : end].reshape(site.free_shape)
            value, _ = point.evaluate(site.support).constrain(offset)
            point.values[site.name] = value + (point[site.location] if site.location else 0)
        terms = jnp.array([_judge(term, target, given, point) for term in target.terms], float)
        # The attempt with the fewest bad terms is the one that shows what is really wrong.
        better = (count == 0) | (jnp.isfinite(terms).sum() > jnp.isfinite(best).sum())
        return count + 1, *jax.tree.map(
            lambda a, b: jnp.where(better, a, b), (point.values, terms), state[1:]
        )

    def searching(state: Array) -> Array:
        return (state[0] < ATTEMPTS) & ~jnp.isfinite(state[2]).all()

    zeros = {name: jnp.zeros(site.shape, site.value.dtype) for name, site in target.sites.items()}
    start = 0, zeros, jnp.full(len(target.terms), jnp.nan)
    return jax.lax.while_loop(searching, attempt, start)[1:]


def _judge(term: Term, target: Target, given: Values, point: Point) -> Array:
    """A term's log density, or NaN if its site was given on a bound, from which no step leads."""
    if term.name not in given or (site := target.sites[term.name]).support.discrete:
        return term.log_density(point)
    free = point.evaluate(site.support).unconstrain(point[site.value])
    return jnp.where(jnp.isfinite(free).all(), term.log_density(point), jnp.nan)


def check_start(
    target: Target, terms: np.ndarray, given: Values, arrays: dict[str, np.ndarray]
) -> None:
    """Raise the error for a failed search. `arrays` are the data, which may be the cause."""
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
