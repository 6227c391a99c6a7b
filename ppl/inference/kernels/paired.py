"""Local scales or switches, each updated with its own coefficient integrated out."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.dependence import Dependence
from ppl.analysis.multipliers import multiplied
from ppl.analysis.scalings import scalars_last
from ppl.arrays import Array, Values
from ppl.distributions import Normal
from ppl.errors import ModelError, NotConjugateError
from ppl.inference.conditionals.enumerated import finite_range, is_finite
from ppl.inference.conditionals.gaussian import prove_gaussian
from ppl.inference.kernels.base import Kernel
from ppl.inference.transition import Info, Stepwise, Tuning, Update
from ppl.inference.turns import ByColour
from ppl.keys import as_normals
from ppl.linalg.rows import precision
from ppl.model import graph
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point, Var
from ppl.model.target import Site, Target

CANDIDATES = 6
SPACINGS = 0.3, 1.8  # On the unconstrained scale.
MAX_ENTRIES = 20_000_000


class Paired(Kernel):
    """Updates each element of `local` with the same element of `over` integrated out, in turn.

    `over` has a `Normal` prior and a normal likelihood. Each element of `local` sets its own
    coefficient's prior, or multiplies it: it is a local scale, or a switch. A coefficient then
    does not hold it in place, as it does in plain Gibbs.
    """

    def __init__(self, local: str, over: str) -> None:
        super().__init__(local, over)
        self.local, self.over = local, over

    def transition(self, target: Target) -> Update:
        return _Pairs(repr(self), target, self.local, self.over)

    def options(self) -> dict[str, Any]:
        return {"over": self.over}

    def __repr__(self) -> str:
        return self._call(self.local)


class _Roles(NamedTuple):
    """All that `local` may affect, besides its own prior."""

    loc: Var
    scale: Var
    multiplier: Var


class _Proof(NamedTuple):
    roles: _Roles
    product: Var
    residuals: list[Var]
    turns: ByColour  # Of `local`, under the terms that do not read the coefficients.


def can_pair(target: Target, local: str, over: str) -> bool:
    try:
        return _prove(target, *(target.sites[name] for name in (local, over))) is not None
    except NotConjugateError:
        return False


def _prove(target: Target, local: Site, site: Site) -> _Proof | None:
    if not local.free_shape == local.shape == site.shape or local.support.event_ndim:
        return None
    sites, terms = prove_gaussian(target, [site.name])
    law = next((t.law for t in terms if t.name == site.name and not t.observed), None)
    likelihood = [term.gaussian for term in terms if term.gaussian and term.name != site.name]
    rows = sum(residual.size for residual, _ in likelihood)
    if sites[1:] or not law or law.family is not Normal or law.weight:
        return None
    if not 0 < rows * site.free_size <= MAX_ENTRIES:
        return None
    if local.support.discrete and not is_finite(local, CANDIDATES):
        return None
    product, multiplier = multiplied(target, site)
    roles = _Roles(law.parameters["loc"], law.parameters["scale"], multiplier)
    besides = graph.substitute(likelihood, {product: graph.constant(np.zeros(site.shape))})
    if any(local.name in var.reads for var in jax.tree.leaves(besides)):
        return None
    if not all(_reads_own_element(var, local) for var in roles):
        return None
    turns = ByColour(Coordinates(target.without(terms), [local.name]))
    return _Proof(roles, product, [r for r, _ in likelihood], turns) if turns.count == 1 else None


def _reads_own_element(var: Var, local: Site) -> bool:
    if local.name not in var.reads:
        return True
    pattern = Dependence(local.value)(var) if var.shape == local.shape else None
    return pattern is not None and np.array_equal(*pattern.tocoo().coords)


class _Pairs(Stepwise):
    warmup, uneven = 500, True

    def __init__(self, label: str, target: Target, local: str, over: str) -> None:
        (self._local,), (self._site,) = target.select([local]), target.select([over])
        if not (proof := _prove(target, self._local, self._site)):
            raise ModelError(
                f"{label} needs a Normal prior for `{over}`, each element of which has its own "
                f"element of `{local}` in its prior or as a multiplier.{self._site.source}"
            )
        self.label, self.sites, self._proof = label, [local, over], proof
        size, rows = self._site.free_size, sum(var.size for var in proof.residuals)
        self._columns = scalars_last(target.trace(self._jacobian))
        self._gram = scalars_last(graph.extend(_gram, self._columns)) if rows > size else None
        self.cost = CANDIDATES * (proof.turns.cost + 30 * size) + size * (rows + 300)

    def step(
        self, key: Array, values: Values, tuning: Tuning, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        site, turns, point = self._site, self._proof.turns, Point(values)
        uniforms = jax.random.uniform(key, (CANDIDATES + 3, site.free_size))
        start = turns.coordinates.pack(values)
        candidates = self._candidates(start, uniforms[:2])

        def evaluate(position: Array) -> tuple[Array, ...]:
            roles = Point(values | turns.coordinates.unpack(position, values)[0])
            flat = (jnp.broadcast_to(roles[var], site.shape).ravel() for var in self._proof.roles)
            return turns.log_density(position, values), *flat

        # The state is the residuals, or with many rows their products with the columns.
        state, columns = self._residual(point), point[self._columns]
        readers, information = columns, jnp.sum(columns**2, axis=1)
        if self._gram:
            state, columns, readers = columns @ state, point[self._gram], np.eye(len(columns))
            information = jnp.diag(columns)

        # Each candidate's log weight is quadratic in the data's pull, and its draw is linear.
        log_prior, loc, scale, multiplier = jax.vmap(evaluate)(candidates)
        mean, variance = multiplier * loc, (multiplier * scale) ** 2
        kept = 1 / (1 + variance * information)
        constant = log_prior + (jnp.log(kept) - kept * information * mean**2) / 2
        valid = (scale > 0) & jnp.isfinite(constant)
        constant -= jnp.log(-jnp.log(uniforms[3 : 3 + len(candidates)]))
        noise = scale * jnp.sqrt(kept) * as_normals(uniforms[2])
        weights = [jnp.where(valid, constant, -jnp.inf)]
        weights += [jnp.where(valid, kept * x, 0) for x in (mean, variance / 2)]
        draws = [kept * loc + noise, kept * multiplier * scale**2, multiplier]

        def visit(state: Array, element: Any) -> tuple[Array, Any]:
            reader, column, own, effect, (constant, linear, square), draws = element
            pull = own * effect - reader @ state
            chosen = jnp.argmax(constant + pull * (linear + pull * square))
            base, gain, multiplier = draws[chosen]
            new = base + gain * pull
            return state + column * (multiplier * new - effect), (chosen, new)

        effects, tables = point[self._proof.product].ravel(), jnp.stack(weights).transpose(2, 0, 1)
        elements = readers, columns, information, effects, tables, jnp.stack(draws).T
        chosen, drawn = jax.lax.scan(visit, state, elements)[1]
        end = jnp.take_along_axis(candidates, chosen[None], 0)[0]
        moved = turns.coordinates.moved(start, end, values) | {site.name: drawn.reshape(site.shape)}
        return moved, tuning, Info(jnp.mean(end != start, dtype=float))

    def _candidates(self, start: Array, uniforms: Array) -> Array:
        if self._local.support.discrete:
            low, counts = finite_range([self._local])
            return jnp.asarray(low + np.arange(counts.max())[:, None], float)
        # A window of a lattice, with the present value at a random place in it.
        places = np.arange(CANDIDATES)[:, None] - jnp.floor(CANDIDATES * uniforms[0])
        return start + places * (SPACINGS[0] + np.ptp(SPACINGS) * uniforms[1])

    def _residual(self, point: Point) -> Array:
        return jnp.concatenate([jnp.ravel(point[var]) for var in self._proof.residuals])

    def _jacobian(self, values: Values) -> Array:
        """Of the residuals in the products, with a row for each of those."""
        zeros, product = jnp.zeros(self._site.shape), self._proof.product
        slopes = (
            jax.jacrev if sum(r.size for r in self._proof.residuals) < zeros.size else jax.jacfwd
        )
        return (
            slopes(lambda x: self._residual(Point(values, {product: x})))(zeros)
            .reshape(-1, zeros.size)
            .T
        )


def _gram(columns: Array) -> Array:
    return jnp.matmul(columns, columns.T, precision=precision(columns))
