"""A normal block worked out from the covariance of its observations, not the precision of itself.

That is the smaller matrix where there are more unknowns than rows, and the only one that a Gaussian
process needs. With standardised residuals `r + J x` and a prior covariance `S`, it is `I + J S J'`.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import cho_solve, solve_triangular

from ppl.analysis.scalings import scalars_last
from ppl.arrays import Array, Values
from ppl.distributions import Distribution, MultivariateNormal, Normal
from ppl.distributions.spread import log_determinant
from ppl.errors import NotConjugateError, plural
from ppl.inference.conditionals.base import Factored, Factorising
from ppl.inference.conditionals.gaussian import GaussianConditional, prove_gaussian
from ppl.linalg.elimination import dense_cost
from ppl.linalg.rows import precision
from ppl.model.graph import Point, ancestors
from ppl.model.target import Law, Site, Target, Term

MAX_ROWS, MAX_ENTRIES = 6000, 50_000_000
WIDE = 2000
"""Unknowns of a dense design, or entries of a latent one, that are not worth writing out."""


def normal_conditional(
    target: Target, names: list[str]
) -> "GaussianConditional | CovarianceConditional":
    """In whichever form takes fewer operations."""
    sites, terms = prove_gaussian(target, names)
    rows, size = _rows(names, terms), sum(site.value.size for site in sites)
    if len(sites) > len(names) or rows > 1.5 * size or (cost := _cost(sites, terms)) == np.inf:
        return GaussianConditional(target, names)
    dense = sum(term.cost for term in terms) >= rows * size / 8
    if not (_has_latent_matrix(names, terms) or (dense and size >= max(WIDE, 2 * rows))):
        with suppress(NotConjugateError):
            if (precise := GaussianConditional(target, names)).cost <= cost:
                return precise
    return CovarianceConditional(target, sites, terms)


class CovarianceConditional(Factorising):
    def __init__(self, target: Target, sites: Sequence[Site], terms: Sequence[Term]) -> None:
        self._target, self._sites = target, {site.name: site for site in sites}
        self._priors = {t.name: t.law for t in terms if t.name in self._sites and t.law}
        parts = [t.gaussian for t in terms if t.name not in self._sites and t.gaussian]
        self._residuals, self._constants = zip(*parts, strict=True)
        self._rows = sum(var.size for var in self._residuals)
        self._ends = np.cumsum([self._rows, *(site.value.size for site in sites)])
        self.noise_size = int(self._ends[-1])
        self.needs = [
            scalars_last(target.trace(partial(self._square, name))) for name in self._sites
        ]
        self.cost = _cost(sites, terms)
        self.description = f"jointly normal, {plural(sum(s.free_size for s in sites), 'unknown')}"

    def log_normaliser(self, point: Point) -> Array:
        return self.factorise(point).log_density

    def factorise(self, point: Point) -> Factored:
        matrix = sum((point[square] for square in self.needs), jnp.eye(self._rows))
        root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
        # A bound on the relative rounding error of the pivots, in hundredths.
        error = 100 * jnp.finfo(root.dtype).eps * jnp.sum(jnp.diag(matrix) / jnp.diag(root) ** 2)
        priors = {name: self._prior(name, point) for name in self._sites}
        means = {name: prior.loc + self._zero(name) for name, prior in priors.items()}
        white = solve_triangular(root, self._residual(point.values, means), lower=True)
        peak = sum(map(point.__getitem__, self._constants)) - jnp.sum(white**2) / 2
        # A prior that is not valid can still leave the sum positive definite.
        valid = jnp.isfinite(sum(jnp.sum(priors[n].log_normaliser(x)) for n, x in means.items()))
        log_integral = jnp.where(valid & (error < 1), peak - log_determinant(root), jnp.nan)
        return Factored(root, log_integral, error)

    def colour(self, factor: Array, noise: Array, point: Point) -> Values:
        """A draw from the prior, moved by what it would leave unexplained."""
        own, *parts = jnp.split(noise, self._ends[:-1])
        priors = {name: self._prior(name, point) for name in self._sites}
        drawn = {
            name: prior.loc + _root(prior, part.reshape(self._sites[name].shape))
            for (name, prior), part in zip(priors.items(), parts, strict=True)
        }
        residual, back = jax.vjp(partial(self._residual, point.values), drawn)
        (pull,) = back(cho_solve((factor, True), residual + own))
        return {name: x - _spread(priors[name], pull[name]) for name, x in drawn.items()}

    def distribution(self, name: str, point: Point) -> Distribution:
        return self._by_precision.distribution(name, point)

    @cached_property
    def _by_precision(self) -> GaussianConditional:
        return GaussianConditional(self._target, self._sites)

    def _square(self, name: str, values: Values) -> Array:
        """One site's share of `J S J'`."""
        zeros, prior = {n: self._zero(n) for n in self._sites}, self._prior(name, Point(values))
        apply = jax.linearize(lambda x: self._residual(values, zeros | {name: x}), zeros[name])[1]
        if isinstance(prior, MultivariateNormal):
            return jax.vmap(apply, 1)(jax.vmap(apply)(prior.covariance_matrix))
        (rows,) = jax.vmap(jax.linear_transpose(apply, zeros[name]))(np.eye(self._rows))
        rows = (rows * prior.scale).reshape(self._rows, -1)
        return jnp.matmul(rows, rows.T, precision=precision(rows))

    def _residual(self, values: Values, block: Values) -> Array:
        point = Point(values | block)
        return jnp.concatenate([jnp.ravel(point[var]) for var in self._residuals])

    def _prior(self, name: str, point: Point) -> Normal | MultivariateNormal:
        law = self._priors[name]
        return law.family(**{key: jnp.asarray(point[var]) for key, var in law.parameters.items()})

    def _zero(self, name: str) -> Array:
        return jnp.zeros(self._sites[name].shape)


def _cost(sites: Sequence[Site], terms: Sequence[Term]) -> float:
    """Counted operations; infinite unless each site has a plain prior that reads no other."""
    names = {site.name for site in sites}
    priors = {term.name: term.law for term in terms if term.name in names and not term.observed}
    rows, size = _rows(names, terms), sum(site.value.size for site in sites)
    if not 0 < rows <= MAX_ROWS or rows * size > MAX_ENTRIES:
        return np.inf
    if not all(_is_plain(priors.get(site.name), site, names) for site in sites):
        return np.inf
    return dense_cost(rows) * 2 + rows**2 * size / 24 + sum(term.cost for term in terms)


def _rows(names: Collection[str], terms: Sequence[Term]) -> int:
    return sum(term.gaussian[0].size for term in terms if term.name not in names and term.gaussian)


def _has_latent_matrix(names: Collection[str], terms: Sequence[Term]) -> bool:
    residuals = [term.gaussian[0] for term in terms if term.gaussian]
    return any(
        var.reads and var.reads.isdisjoint(names) and var.size >= WIDE
        for node in ancestors(residuals, stop=lambda var: var.reads.isdisjoint(names))
        if node.name in ("dot_general", "triangular_solve")
        for var in node.inputs
    )


def _is_plain(law: Law | None, site: Site, block: set[str]) -> bool:
    if not law or law.weight or any(var.reads & block for var in law.parameters.values()):
        return False
    return law.family is Normal or (law.family is MultivariateNormal and len(site.shape) == 1)


def _root(prior: Normal | MultivariateNormal, noise: Array) -> Array:
    return prior.scale * noise if isinstance(prior, Normal) else prior.scale_tril @ noise


def _spread(prior: Normal | MultivariateNormal, x: Array) -> Array:
    return prior.scale**2 * x if isinstance(prior, Normal) else prior.covariance_matrix @ x
