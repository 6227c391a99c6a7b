"""The joint normal conditional of sites that enter only Gaussian terms, and only affinely."""

from collections.abc import Collection, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.affine import Obstacle, affine_subset, obstacles
from ppl.analysis.factors import TooLargeError
from ppl.arrays import Array, Values, is_traced, to_host
from ppl.distributions import Distribution, LinearNormal, MultivariateNormal, Normal, supports
from ppl.distributions.base import HALF_LOG_TWO_PI
from ppl.errors import ModelError, plural, quoted
from ppl.inference.conditionals.base import Factored, Factorising, refusal
from ppl.inference.conditionals.quadratic import Quadratic
from ppl.linalg.cholesky import Factor
from ppl.linalg.rows import batch_last
from ppl.model.graph import Point, Var
from ppl.model.program import Reusable
from ppl.model.target import Site, Target, Term


class GaussianConditional(Factorising):
    def __init__(self, target: Target, names: Collection[str]) -> None:
        self._sites = target.select(names)
        sites, terms = prove_gaussian(target, names)
        try:
            with np.errstate(all="ignore"):
                self._quadratic = quadratic = Quadratic(terms, sites)
        except TooLargeError:
            fault = f"it is normal, but too large or too dense to factorise.{sites[0].source}"
            raise refusal(names, fault) from None
        self._inputs, self.noise_size = quadratic.weights.inputs, quadratic.size
        self.needs, self.cost = [var for var, _ in quadratic.weights.loads], quadratic.cost
        self.description = f"jointly normal, {plural(quadratic.size, 'unknown')}"

    def log_normaliser(self, point: Point) -> Array:
        # Apart from `factorise`, so that no factor has to change its layout.
        return batch_last(lambda x: self._factorise(x).log_density)(self._inputs(point))

    def factorise(self, point: Point) -> Factored:
        return batch_last(self._factorise)(self._inputs(point))

    def colour(self, factor: Factor, noise: Array, point: Point) -> Values:
        flat = batch_last(self._quadratic.values)(factor, noise)
        return {site.name: flat[site.name].reshape(site.shape) for site in self._sites}

    def _factorise(self, inputs: Array) -> Factored:
        factor, peak, error = self._quadratic.factorise(inputs)
        constant = float(self.noise_size * HALF_LOG_TWO_PI + self._quadratic.log_jacobian)
        log_integral = peak - jnp.sum(jnp.log(factor.pivots), axis=0) / 2 + constant
        return Factored(factor, jnp.where(error < 1, log_integral, jnp.nan), error)

    def distribution(self, name: str, point: Point) -> Distribution:
        (site,), independent = self._sites, self._is_independent
        mean, spread, error = to_host(self._parameters(point.values))
        if not is_traced(error) and not error < 1:
            raise ModelError(
                f"The conditional of `{name}` cannot be computed at these values: a scale is "
                f"invalid, or too extreme for floating point.{site.source}"
            )
        if independent or site.value.size == 1 == site.free_size:
            return Normal(mean, (spread**2).sum(-1).reshape(site.shape) ** 0.5)
        if len(site.shape) == 1 and isinstance(site.support, supports.Real):
            return MultivariateNormal(mean, spread @ spread.T)
        return LinearNormal(mean, spread.reshape(*site.shape, -1), site.support)

    @cached_property
    def _is_independent(self) -> bool:
        rows = self._quadratic.basis[self._sites[0].name][:, :-1]
        return not self._quadratic.coupled and rows.nnz == len(set(rows.indices)) == rows.shape[0]

    @cached_property
    def _parameters(self) -> Reusable:
        """For one site: its mean, a root of its covariance, and their rounding error."""
        quadratic, (site,), size = self._quadratic, self._sites, self.noise_size
        noise = np.ones((size, 1)) if self._is_independent else np.eye(size)

        def parameters(values: Values) -> tuple[Array, Array, Array]:
            factor, _, error = quadratic.factorise(self._inputs(Point(values)))
            mean = quadratic.values(factor, np.zeros(size))[site.name]
            spread = jax.vmap(lambda z: quadratic.values(factor, z, 0.0)[site.name], 1, 1)(noise)
            return jnp.where(error < 1, mean, jnp.nan).reshape(site.shape), spread, error

        return Reusable(parameters)


def prove_gaussian(target: Target, names: Collection[str]) -> tuple[list[Site], list[Term]]:
    """The sites and terms of a jointly normal block, or a `NotConjugateError` that says why not."""
    # A marginal of a normal is normal: sites already integrated out rejoin, unseen.
    sites, terms = _expand(target.select(names), target.touching(names).terms)
    block = [site.name for site in sites]
    for site in sites:
        if fault := _fault(site, terms):
            raise refusal(names, fault)
    if obstacle := next(obstacles(_residuals(terms), block), None):
        raise refusal(names, _explain(obstacle, terms, block))
    return sites, terms


def gaussian_block(target: Target, names: Collection[str]) -> list[str]:
    """As many of the named sites as can be proved jointly normal given all the others."""
    sites = [site for site in target.select(names) if not _fault(site, target.terms)]
    terms = target.touching([site.name for site in sites]).terms
    return [site.name for site in affine_subset(_residuals(terms), sites)]


def is_unbounded(site: Site) -> bool:
    return isinstance(site.support, supports.Real | supports.ZeroSum | supports.ZeroSumGroups)


def _expand(sites: Sequence[Site], terms: Sequence[Term]) -> tuple[list[Site], list[Term]]:
    sites, expanded = list(sites), []
    for term in terms:
        hidden, parts = _expand(*term.integrates) if term.integrates else ([], [term])
        sites += hidden
        expanded += parts
    return sites, expanded


def _residuals(terms: Sequence[Term]) -> list[Var]:
    return [term.gaussian[0] for term in terms if term.gaussian]


def _fault(site: Site, terms: Sequence[Term]) -> str | None:
    """What rules a site out, whichever others are in its block."""
    for term in (term for term in terms if site.name in term.reads):
        if term.gaussian is None:
            role = "has the prior" if term.name == site.name else f"enters `{term.name}`, which is"
            kind = "a factor" if term.family == "factor" else term.family
            return f"`{site.name}` {role} {kind}, not a normal family.{term.source}"
        if term.name != site.name and site.name in term.gaussian[1].reads:
            return f"`{site.name}` enters the scale of `{term.name}`.{term.source}"
    own = [term.gaussian[1] for term in terms if term.name == site.name and term.gaussian]
    if not is_unbounded(site) or any(site.name in c.reads for c in own):
        return f"`{site.name}` does not have a normal or flat prior.{site.source}"
    return None


def _explain(obstacle: Obstacle, terms: Sequence[Term], block: Collection[str]) -> str:
    node = obstacle.node
    culprits = sorted(frozenset().union(*obstacle.cures))
    term = next(t for t in terms if any(o.node is node for o in obstacles(_residuals([t]), block)))
    if len(obstacle.cures) > 1:
        how = "it is multiplied by itself" if len(culprits) == 1 else "they multiply each other"
    else:
        how = f"{'it passes' if len(culprits) == 1 else 'they pass'} through `{node.label}`"
    return (
        f"the mean of `{term.name}` must be affine in {quoted(culprits)}, but {how}.{node.source}"
    )
