"""Gaussian terms as one quadratic in a block's unknowns, assembled and factorised in JAX."""

from collections.abc import Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis import conditioning
from ppl.analysis.affine import Linearisation
from ppl.analysis.factors import TooLargeError
from ppl.analysis.gram import Entries, Gram, gram
from ppl.arrays import Array, distinct
from ppl.errors import ModelError, quoted
from ppl.linalg import cholesky
from ppl.linalg.elimination import BLAS_SPEEDUP, Elimination
from ppl.linalg.rows import cross_product, multiply
from ppl.model.target import Site, Term

MAX_DENSE = 6000  # Unknowns factorised densely: 300 MB a copy.


class Quadratic:
    """`sum(terms) = constant - [w, 1]' M [w, 1] / 2`, where the sites are `basis @ [w, 1]`."""

    def __init__(self, terms: Sequence[Term], sites: Sequence[Site]) -> None:
        parts = [term.gaussian for term in terms if term.gaussian]
        linear = Linearisation([var for part in parts for var in part], sites)
        features = linear.features
        forms = [(linear.form(r), t.observed) for (r, _), t in zip(parts, terms, strict=True)]
        basis, self.log_jacobian = linear.unknowns.basis(), linear.unknowns.log_jacobian
        squares = gram(forms, features, basis)
        if not np.isfinite(squares.typical.data).all():
            raise TooLargeError
        if unpriced := {site.name for site in sites} - {term.name for term in terms}:
            move = conditioning.flat_direction(
                squares, [form for form, _ in forms], features, basis
            )
            if move is not None:
                moved = [
                    s for s in sites if s.name in unpriced and move[linear.elements[s.name]].any()
                ]
                raise _improper(moved or sites)
        plan = _plan(squares)
        if stable := conditioning.stabiliser(squares, plan.order[plan.inner - plan.core : -1]):
            basis, self.log_jacobian = basis @ stable[0], self.log_jacobian + stable[1]
            plan = _plan(squares := gram(forms, features, basis))
        if not plan.levels and (diagonal := conditioning.diagonalise(squares)):
            basis, self.log_jacobian = basis @ diagonal[1], self.log_jacobian + diagonal[2]
            plan = _plan(squares := replace(squares, upper=diagonal[0]))
        self.plan, self.size = plan, squares.size - 1
        self.coupled = bool(sparse.triu(squares.pattern()[:-1, :-1], 1).nnz)
        self.basis = {name: basis[at][:, plan.order] for name, at in linear.elements.items()}

        constant = features.add(*(linear.form(c).whole() for _, c in parts))
        blocks = [squares.upper, *squares.unreduced]
        wanted = np.unique(
            np.concatenate([features.factor[constant.indices], *(b.factor for b in blocks)])
        )
        self.weights = features.factors.program(wanted)

        def by_weight(rows: Array, height: int, entries: Entries) -> sparse.csr_array:
            places = rows, np.searchsorted(wanted, entries.factor)
            return sparse.csr_array((entries.constant, places), (height, len(wanted)))

        zeros = np.zeros(constant.nnz, int)
        self._constant = by_weight(
            zeros, 1, Entries(zeros, zeros, features.factor[constant.indices], constant.data)
        )
        slots = plan.slots(squares.upper.row, squares.upper.column)
        self._assembly = by_weight(slots, plan.slot_count, squares.upper)
        self._unreduced = []
        self.cost = plan.cost + self._assembly.nnz + self.weights.size + basis.nnz / 4
        for block in squares.unreduced:
            used, local = distinct(block.column)
            height, upper = int(block.row.max()) + 1, np.triu_indices(len(used))
            rows = by_weight(block.row * len(used) + local, height * len(used), block)
            places = plan.slots(used[upper[0]], used[upper[1]]), upper[0] * len(used) + upper[1]
            placing = sparse.csr_array(
                (np.ones(len(upper[0])), places), (plan.slot_count, len(used) ** 2)
            )
            self._unreduced.append((rows, len(used), placing))
            self.cost += rows.nnz + height * len(used) ** 2 / BLAS_SPEEDUP

    def factorise(self, inputs: Array) -> tuple[cholesky.Factor, Array]:
        """The factor of `M` at `self.weights.inputs(point)`, and the terms' greatest value.

        That value is NaN if rounding may have spoilt either: a spurious peak would trap a chain.
        """
        weights = self.weights(inputs)
        slots = multiply(self._assembly, weights)
        for rows, width, placing in self._unreduced:
            dense = multiply(rows, weights).reshape(-1, width, *weights.shape[1:])
            slots += multiply(placing, cross_product(dense, dense).reshape(-1, *weights.shape[1:]))
        factor = cholesky.factorise(self.plan, slots)
        # First-order bounds on cancellation, in the corner of M and in each pivot.
        corner = jnp.abs(slots[-1]) + multiply(abs(self._assembly[[-1]]), jnp.abs(weights))[0]
        growth = cholesky.diagonal(self.plan, slots) * (1 / factor.pivots + factor.solution**2)
        lost = corner + jnp.sum(jnp.where(factor.pivots > 0, growth, jnp.inf), axis=0)
        peak = multiply(self._constant, weights)[0] - factor.minimum / 2
        return factor, jnp.where(is_accurate(factor.minimum, lost), peak, jnp.nan)

    def values(
        self, factor: cholesky.Factor, noise: Array, origin: float = 1.0
    ) -> dict[str, Array]:
        """Each site, flattened, at standard normal `noise`; with `origin` 0, less its mean."""
        unknowns = cholesky.solve(
            self.plan, factor._replace(solution=origin * factor.solution), noise
        )
        extended = jnp.concatenate([unknowns, jnp.full((1, *noise.shape[1:]), origin)])
        return {name: multiply(rows, extended) for name, rows in self.basis.items()}


def is_accurate(squares: Array, magnitude: Array) -> Array:
    """Whether a sum of squares, left by cancelling terms this large, is good enough for a density."""
    return jnp.finfo(squares.dtype).eps * magnitude < 0.01 + 1e-6 * squares


def _plan(squares: Gram) -> Elimination:
    plan = Elimination(squares.pattern())
    if plan.core + plan.border > MAX_DENSE:
        raise TooLargeError
    return plan


def _improper(sites: Sequence[Site]) -> ModelError:
    return ModelError(
        f"The posterior is improper: the prior of {quoted(site.name for site in sites)} is flat, and "
        "the data say nothing about some direction of it. Look for collinear columns, an intercept "
        f"beside a full set of dummies, or an empty group; or give a proper prior.{sites[0].source}"
    )
