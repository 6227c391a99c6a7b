"""A normal approximation to a block's conditional, and the change of variables that it gives.

The block's Gaussian terms enter as they are. Each other term gives way to pseudo-observations of
its predictors. Whatever those are, `colour` is a bijection with a known Jacobian, so the
approximation affects how fast a chain mixes and never where it goes.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.affine import obstacles
from ppl.analysis.factors import TooLargeError
from ppl.analysis.predictors import predictors
from ppl.analysis.products import GradientPoint
from ppl.arrays import Array, Values, is_traced
from ppl.errors import NotConjugateError, plural, quoted
from ppl.inference.conditionals.gaussian import is_unbounded
from ppl.inference.conditionals.pseudo import Pseudo
from ppl.inference.conditionals.quadratic import Quadratic
from ppl.linalg import cholesky
from ppl.model.graph import Point
from ppl.model.target import Target, Term, add_terms

LEAST_CURVATURE = 1e-3  # As a share of a predictor's mean.


class Whitening(NamedTuple):
    factor: cholesky.Factor
    log_volume: Array
    """The log Jacobian of `colour`; NaN where rounding would spoil the way back."""


class Surrogate:
    def __init__(self, target: Target, names: Collection[str]) -> None:
        self.sites, self.terms = target.select(names), target.touching(names).terms
        if bounded := next((site for site in self.sites if not is_unbounded(site)), None):
            raise _refusal(names, f"`{bounded.name}` is bounded or discrete.{bounded.source}")
        terms = [t if is_gaussian_in(t, names) else replace(t, gaussian=None) for t in self.terms]
        self._residuals = [term.gaussian[0] for term in terms if term.gaussian]
        others = [term.total for term in terms if term.total and not term.gaussian]
        self._guessed = [(total, found) for total in others if (found := predictors(total, names))]
        self._predictors = [var for _, found in self._guessed for var in found]
        if not self._predictors:
            raise _refusal(names, "each of their terms is normal, or is summed over other sites.")
        self._ends = np.cumsum([var.size for var in self._predictors])[:-1]
        try:
            with np.errstate(all="ignore"):
                self._quadratic = quadratic = Quadratic(terms, self.sites, self._predictors)
        except TooLargeError:
            raise _refusal(names, "they are too many, or too densely coupled.") from None
        self.size, self.rows = quadratic.size, quadratic.pseudo.count
        self.cost = quadratic.cost + quadratic.pseudo.cost
        """Counted operations for `factorise`."""
        self.density_cost = sum(term.cost for term in self.terms) + quadratic.plan.slot_count
        self.description = f"close to normal, {plural(self.size, 'unknown')}"

    def factorise(self, values: Values, fixed: Array, varying: Array) -> Whitening:
        quadratic, point = self._quadratic, Point(values)
        slots = quadratic.slots(quadratic.weights(quadratic.weights.inputs(point)))
        slots += quadratic.pseudo.slots(point, fixed, varying)
        factor = cholesky.factorise(quadratic.plan, slots)
        diagonal = cholesky.diagonal(quadratic.plan, slots)
        growth, reach = jnp.max(diagonal / factor.pivots), jnp.max(diagonal * factor.solution**2)
        error = jnp.finfo(slots.dtype).eps * jnp.sqrt(growth * (growth + reach))
        log_volume = -jnp.sum(jnp.log(factor.pivots)) / 2
        return Whitening(factor, jnp.where(error < 1e-3, log_volume, jnp.nan))

    def colour(self, whitening: Whitening, white: Array) -> Values:
        """The block's sites at these whitened values."""
        flat = self._quadratic.values(whitening.factor, white)
        return {site.name: flat[site.name].reshape(site.shape) for site in self.sites}

    def whiten(self, whitening: Whitening, values: Values, pseudo: Pseudo) -> Array:
        """The inverse of `colour`. The surrogate's energy is `|white|^2 / 2`, so it is a slope."""

        def energy(block: Values) -> Array:
            point = GradientPoint(values | block)
            gaps = self._at(point) - pseudo.centres
            squares = jnp.sum(pseudo.weights * jnp.where(self._quadratic.ignored, 0, gaps) ** 2)
            return (squares + sum(jnp.sum(point[var] ** 2) for var in self._residuals)) / 2

        slope = jax.grad(energy)({site.name: values[site.name] for site in self.sites})
        return jax.vjp(lambda z: self.colour(whitening, z), jnp.zeros(self.size))[1](slope)[0]

    def log_density(self, whitening: Whitening, white: Array, values: Values) -> Array:
        """The true terms that read the block, as a density of its whitened values."""
        return add_terms(self._summands(whitening, white, values)) + whitening.log_volume

    def slope(self, whitening: Whitening, white: Array, values: Values) -> Array:
        """The gradient of `log_density`, for which a plain sum spares working out its value."""
        return jax.grad(lambda white: sum(self._summands(whitening, white, values)))(white)

    def evidence(self, whitening: Whitening, pair: Array, values: Values) -> Array:
        """What two rows of whitened values say of each predictor, as sums that `fit` reads."""

        def slopes(white: Array) -> tuple[Array, Array]:
            both = values | self.colour(whitening, white)
            places = self._at(Point(both))
            return places, jax.grad(self._guessed_density)(places, both)

        places, slopes_ = jax.vmap(slopes)(pair)
        step, change = places[1] - places[0], slopes_[1] - slopes_[0]
        sums = jnp.stack([step**0, places.mean(0), slopes_.mean(0), -step * change, step**2])
        return jnp.where(jnp.isfinite(sums).all(0), sums, 0)

    def blank(self) -> Pseudo:
        """Pseudo-observations that hold each predictor near 0."""
        dtype = jax.dtypes.canonicalize_dtype(float)
        return self._quadratic.pseudo.multiply_out(
            *np.array([[1], [0]], dtype).repeat(self.rows, 1)
        )

    def fit(self, evidence: Array, old: Pseudo) -> Pseudo:
        """Match each term's mean slope, and its curvature as secants show it, kinks included."""
        if is_traced(evidence):
            return _on_host(self.fit, old, evidence, old)
        (count, place, slope, bend, span), old = np.asarray(evidence), jax.tree.map(np.asarray, old)
        with np.errstate(all="ignore"):
            seen = span > 0
            weights = np.where(seen, bend / span, old.weights)
            for part in np.split(weights, self._ends):
                np.maximum(part, LEAST_CURVATURE * max(np.abs(part).mean(), 1e-12), out=part)
            centres = np.where(seen, (place + slope / weights) / count, old.centres)
        return self._quadratic.pseudo.multiply_out(weights, centres)

    def _summands(self, whitening: Whitening, white: Array, values: Values) -> list[Array]:
        point = GradientPoint(values | self.colour(whitening, white))
        return [term.log_density(point) for term in self.terms]

    def _at(self, point: Point) -> Array:
        return jnp.concatenate([jnp.ravel(point[var]) for var in self._predictors])

    def _guessed_density(self, places: Array, values: Values) -> Array:
        parts = iter(jnp.split(places, self._ends))
        return sum(
            Point(values, {var: next(parts).reshape(var.shape) for var in found})[total]
            for total, found in self._guessed
        )


def surrogate(target: Target, names: Collection[str]) -> Surrogate:
    key = "surrogate", frozenset(names)
    return target.remember(key, lambda: Surrogate(target, names))


def is_gaussian_in(term: Term, block: Collection[str]) -> bool:
    if not term.gaussian or not term.gaussian[1].reads.isdisjoint(block):
        return False
    return not any(obstacles(term.gaussian[:1], block))


def _on_host(function: Callable[..., Any], like: Any, *args: Any) -> Any:
    """A callback that keeps float64, though its thread may not share the caller's `enable_x64`."""
    shapes, results = jax.eval_shape(lambda: (args, like))

    def to_words(x: Array) -> Array:
        return jax.lax.bitcast_convert_type(x, "uint32").ravel()

    def from_words(words: Array, x: Any) -> Array:
        return words.view(x.dtype).reshape(x.shape)

    def call(words: Any) -> Any:
        found = function(*jax.tree.map(from_words, jax.tree.map(np.array, words), shapes))
        return jax.tree.map(lambda x, y: np.ravel(x).astype(y.dtype).view("uint32"), found, results)

    blank, words = jax.tree.map(to_words, (like, args))
    returned = jax.pure_callback(call, blank, words, vmap_method="sequential")
    return jax.tree.map(from_words, returned, results)


def _refusal(names: Collection[str], fault: str) -> NotConjugateError:
    return NotConjugateError(f"{quoted(names)} cannot be whitened: {fault}")
