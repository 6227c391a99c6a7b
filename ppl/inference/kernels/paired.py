"""Local scales, each updated with its own coefficient integrated out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.dependence import Dependence
from ppl.analysis.scalings import scalars_last
from ppl.arrays import Array, Values
from ppl.distributions import Normal
from ppl.errors import ModelError, NotConjugateError
from ppl.inference.conditionals.gaussian import prove_gaussian
from ppl.inference.kernels.base import Kernel
from ppl.inference.transition import Info, Stepwise, Tuning, Update
from ppl.inference.turns import ByColour
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point
from ppl.model.target import Target

CANDIDATES = 6
SPACINGS = 0.3, 1.8  # On the unconstrained scale.
MAX_ENTRIES = 20_000_000


class Paired(Kernel):
    """Updates each element of `scales` with the same element of `over` integrated out, in turn.

    `over` has a `Normal` prior whose scale reads `scales` element by element, and a normal
    likelihood. A coefficient near 0 then does not hold its scale down, as it does in plain Gibbs.
    """

    def __init__(self, scales: str, over: str) -> None:
        super().__init__(scales, over)
        self.scales, self.over = scales, over

    def transition(self, target: Target) -> Update:
        return _Pairs(repr(self), target, self.scales, self.over)

    def options(self) -> dict[str, Any]:
        return {"over": self.over}

    def __repr__(self) -> str:
        return self._call(self.scales)


def paired_rows(target: Target, scales: str, over: str) -> int:
    """The rows of the likelihood if `Paired` applies, and otherwise 0."""
    try:
        return _Pairs("", target, scales, over).rows
    except (ModelError, NotConjugateError):
        return 0


class _Pairs(Stepwise):
    warmup, uneven = 500, True

    def __init__(self, label: str, target: Target, scales: str, over: str) -> None:
        (local,), ((site, *hidden), terms) = target.select([scales]), prove_gaussian(target, [over])
        priors = [term for term in terms if term.name == over and not term.observed]
        rest = [term for term in terms if term not in priors]
        law = priors[0].law if priors and not hidden else None
        self._residuals = [term.gaussian[0] for term in rest if term.gaussian]
        self.rows = sum(var.size for var in self._residuals)
        own = Target(target.sites, tuple(t for t in target.terms if t not in priors))
        if not (
            law
            and law.family is Normal
            and not law.weight
            and local.free_shape == local.shape == site.shape
            and not (local.support.discrete or local.support.event_ndim)
            and all(scales not in read.reads for read in [law.parameters["loc"], *rest])
            and _is_diagonal(Dependence(local.value)(law.parameters["scale"]))
            and 0 < self.rows * site.free_size <= MAX_ENTRIES
            and (turns := ByColour(Coordinates(own, [scales]))).count == 1
        ):
            raise ModelError(
                f"{label} needs a Normal prior for `{over}`, in which each element has its own "
                f"scale from `{scales}`, and a likelihood that is free of those.{site.source}"
            )
        self.label, self.sites, self._site = label, [scales, over], site
        self._prior, self._turns = law.parameters, turns
        self._columns = scalars_last(target.trace(self._jacobian))
        self.cost = CANDIDATES * (turns.cost + priors[0].cost) + site.free_size * (self.rows + 300)

    def step(
        self, key: Array, values: Values, tuning: Tuning, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        coordinates, site, point = self._turns.coordinates, self._site, Point(values)
        uniforms = jax.random.uniform(key, (CANDIDATES + 3, site.free_size))
        # The candidates are a window of a lattice, with the present value at a random place in it.
        places = np.arange(CANDIDATES)[:, None] - jnp.floor(CANDIDATES * uniforms[0])
        start = coordinates.pack(values)
        candidates = start + places * (SPACINGS[0] + np.ptp(SPACINGS) * uniforms[1])

        def evaluate(position: Array) -> tuple[Array, Array]:
            moved = Point(values | coordinates.unpack(position, values)[0])
            return self._turns.log_density(position, values), moved[self._prior["scale"]].ravel()

        (log_priors, scales), columns = jax.vmap(evaluate)(candidates), point[self._columns]
        information = jnp.sum(columns**2, axis=1)
        variances = 1 / (scales**-2 + information)
        log_weights = log_priors - jnp.log1p(scales**2 * information) / 2
        valid = (scales > 0) & jnp.isfinite(log_weights)
        log_weights = jnp.where(valid, log_weights - jnp.log(-jnp.log(uniforms[3:])), -jnp.inf)

        def visit(residual: Array, element: Any) -> tuple[Array, Any]:
            column, known, offset, log_weights, variances, noise = element
            pull = known * offset - column @ residual
            chosen = jnp.argmax(log_weights + variances * pull**2 / 2)
            new = variances[chosen] * pull + jnp.sqrt(variances[chosen]) * noise
            return residual + column * (new - offset), (chosen, new)

        loc = jnp.broadcast_to(point[self._prior["loc"]], site.shape).ravel()
        noise = 2**0.5 * jax.lax.erf_inv(2 * uniforms[2] - 1)
        offsets, variances = values[site.name].ravel() - loc, jnp.where(valid, variances, 0)
        elements = columns, information, offsets, log_weights.T, variances.T, noise
        chosen, offsets = jax.lax.scan(visit, self._residual(values), elements)[1]
        end = jnp.take_along_axis(candidates, chosen[None], 0)[0]
        moved = coordinates.moved(start, end, values)
        moved[site.name] = (loc + offsets).reshape(site.shape)
        return moved, tuning, Info(jnp.mean(end != start, dtype=float))

    def _residual(self, values: Values) -> Array:
        point = Point(values)
        return jnp.concatenate([jnp.ravel(point[var]) for var in self._residuals])

    def _jacobian(self, values: Values) -> Array:
        """A row for each coefficient."""
        zeros = jnp.zeros(self._site.shape)
        back = jax.vjp(lambda x: self._residual(values | {self._site.name: x}), zeros)[1]
        return jax.vmap(back)(np.eye(self.rows))[0].reshape(self.rows, -1).T


def _is_diagonal(pattern: Any) -> bool:
    if pattern is None or pattern.shape[0] != pattern.shape[1]:
        return False
    return bool(np.array_equal(*pattern.tocoo().coords))
