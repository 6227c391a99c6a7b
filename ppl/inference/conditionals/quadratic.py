"""Gaussian terms as one quadratic in a block's unknowns, assembled and factorised in JAX."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis import conditioning
from ppl.analysis.affine import Linearisation
from ppl.analysis.deviations import as_deviations
from ppl.analysis.factors import TooLargeError
from ppl.analysis.forms import Form, Rows
from ppl.analysis.gram import Entries, Gram, gram
from ppl.analysis.presums import presum
from ppl.analysis.weights import Weights
from ppl.arrays import Array, Values, distinct
from ppl.errors import ModelError, quoted
from ppl.inference.conditionals.pseudo import PseudoRows, finite_rows
from ppl.linalg import cholesky
from ppl.linalg.elimination import BLAS_SPEEDUP, Elimination
from ppl.linalg.rows import multiply, precision, take
from ppl.model.graph import Var
from ppl.model.target import Site, Term

MAX_DENSE = 6000  # Unknowns factorised densely: 300 MB a copy.
FEW_SITES = 8
MAX_PASSES = 3  # Over the rows, each of which wins back up to 14 digits.


class Quadratic:
    """`sum(terms) = constant - [w, 1]' M [w, 1] / 2`, where each site is its `basis @ [w, 1]`."""

    def __init__(
        self, terms: Sequence[Term], sites: Sequence[Site], predictors: Sequence[Var] = ()
    ) -> None:
        """Terms that are not Gaussian give way to pseudo-observations of the `predictors`."""
        parts = [term.gaussian for term in terms if term.gaussian]
        linear = Linearisation([*(var for part in parts for var in part), *predictors], sites)
        exact = [(_residual(term, linear), term.observed) for term in terms if term.gaussian]
        cleared = [finite_rows(linear.form(var), linear.features) for var in predictors]
        guessed = [form for form, _ in cleared]
        forms, basis = exact + [(form, True) for form in guessed], linear.unknowns.basis()
        squares = gram(forms, linear.features, basis)
        # A proper prior's term bears its site's name. A flat one reads nothing, so is not here.
        if flat := [site for site in sites if site.name not in {term.name for term in terms}]:
            _check_proper(flat, squares, [form for form, _ in forms], linear, basis)
        squares, plan, change = _condition(squares, forms, linear, basis)
        if guessed:
            self.ignored = np.concatenate([infinite for _, infinite in cleared])
            squares = gram(exact, linear.features, basis @ change.matrix)
            self.pseudo = PseudoRows(guessed, linear.features, basis @ change.matrix)
            plan = _plan(squares.pattern() + self.pseudo.pattern)
            self.pseudo.lay_out(plan)
        elif not plan.levels and (diagonal := conditioning.diagonalise(squares)):
            squares, change = replace(squares, upper=diagonal[0]), change.then(diagonal[1])
            plan = _plan(squares.pattern())

        self.plan, self.size = plan, squares.size - 1
        self.coupled = bool(sparse.triu(squares.pattern()[:-1, :-1], 1).nnz)
        self.log_jacobian = linear.unknowns.log_jacobian + change.log_determinant
        basis = (basis @ change.matrix)[:, plan.order]
        self.basis = {name: basis[elements] for name, elements in linear.elements.items()}

        squares, self.cost = presum(squares, linear.features.factors)
        constants = [linear.form(constant).whole() for _, constant in parts]
        weights = Weights(linear.features, constants, [squares.upper, *squares.unreduced])
        self.weights, self._constant = weights.program, weights.total
        slots = plan.slots(squares.upper.row, squares.upper.column)
        self._assembly = weights.matrix(squares.upper, slots, plan.slot_count)
        self._unreduced = [_DenseRows(rows, weights, plan) for rows in squares.unreduced]
        self.cost += plan.cost + self._assembly.nnz + self.weights.size + basis.nnz / 4
        self.cost += sum(rows.cost for rows in self._unreduced)

    def slots(self, weights: Array) -> Array:
        """The Gaussian terms' part of `M`, as the plan lays it out."""
        slots = multiply(self._assembly, weights)
        return sum((rows.slots(weights) for rows in self._unreduced), slots)

    def factorise(self, inputs: Array) -> tuple[cholesky.Factor, Array, Array]:
        """At `self.weights.inputs(point)`: the factor of `M`, the terms' peak, and their error."""
        weights = self.weights(inputs)
        slots = self.slots(weights)
        factor = cholesky.factorise(self.plan, slots)
        # First-order bounds on cancellation, in the corner of M and in each pivot.
        corner = jnp.abs(slots[-1]) + multiply(abs(self._assembly[[-1]]), jnp.abs(weights))[0]
        growth = cholesky.diagonal(self.plan, slots) * (1 / factor.pivots + factor.solution**2)
        magnitude = corner + jnp.sum(jnp.where(factor.pivots > 0, growth, jnp.inf), axis=0)
        peak = multiply(self._constant, weights)[0] - factor.minimum / 2
        error = conditioning.rounding_error(factor.minimum, magnitude)
        return factor, peak, jnp.where(jnp.isfinite(peak), error, jnp.nan)

    def values(self, factor: cholesky.Factor, noise: Array, origin: float = 1.0) -> Values:
        """Each site, flattened, at standard normal `noise`; with `origin` 0, less its mean."""
        factor = factor._replace(solution=origin * factor.solution)
        unknowns = cholesky.solve(self.plan, factor, noise)
        extended = jnp.concatenate([unknowns, jnp.full((1, *noise.shape[1:]), origin)])
        if len(self.basis) > FEW_SITES:  # XLA would compile the solve again into each of them.
            extended = jax.lax.optimization_barrier(extended)
        return {name: multiply(rows, extended) for name, rows in self.basis.items()}


class _DenseRows:
    """Rows that are filled in, and squared by BLAS, at each evaluation."""

    def __init__(self, entries: Entries, weights: Weights, plan: Elimination) -> None:
        used, columns = distinct(entries.column)
        height, width = self._shape = int(entries.row.max()) + 1, len(used)
        factors = np.zeros(height, int)
        factors[entries.row] = entries.factor
        self._constants = None
        if np.array_equal(factors[entries.row], entries.factor):  # One factor scales a whole row.
            places = entries.row, columns
            self._constants = sparse.coo_array((entries.constant, places), self._shape).toarray()
            self._factors = weights.places(factors)
        else:
            self._fill = weights.matrix(entries, entries.row * width + columns, height * width)
        i, j = np.triu_indices(width)
        places = plan.slots(used[i], used[j]), i * width + j
        self._place = sparse.csr_array((np.ones(len(i)), places), (plan.slot_count, width**2))
        self.cost = len(entries.row) + height * width**2 / BLAS_SPEEDUP

    def slots(self, weights: Array) -> Array:
        # One member of the batch at a time, so that its rows stay in cache.
        squares = jax.lax.map(self._square, weights.reshape(len(weights), -1).T)
        return multiply(self._place, squares.T.reshape(-1, *weights.shape[1:]))

    def _square(self, weights: Array) -> Array:
        if self._constants is None:
            rows = multiply(self._fill, weights).reshape(self._shape)
        else:
            rows = self._constants * take(weights, self._factors)[:, None]
        return jnp.matmul(rows.T, rows, precision=precision(rows)).ravel()


def _residual(term: Term, linear: Linearisation) -> Form:
    assert term.gaussian
    form, own = linear.form(term.gaussian[0]), linear.elements.get(term.name)
    return form if own is None else as_deviations(form, own, linear.features, linear.unknowns)


def _condition(
    squares: Gram, forms: Sequence[tuple[Form, bool]], linear: Linearisation, basis: Rows
) -> tuple[Gram, Elimination, conditioning.Change]:
    """Change the unknowns where that gains accuracy."""
    plan, change = _plan(squares.pattern()), conditioning.Change.shift(np.zeros(squares.size - 1))
    for _ in range(MAX_PASSES):
        dense = plan.order[plan.inner - plan.core : -1]
        whitening, origin = (
            conditioning.whitening(squares, dense),
            conditioning.origin(squares, dense),
        )
        if not (whitening or origin.any()):
            break
        change = change.then(conditioning.Change.shift(origin)).then(whitening)
        squares = gram(forms, linear.features, basis @ change.matrix)
        plan = _plan(squares.pattern())
    return squares, plan, change


def _plan(pattern: Rows) -> Elimination:
    plan = Elimination(pattern)
    if plan.core + plan.border > MAX_DENSE:
        raise TooLargeError
    return plan


def _check_proper(
    flat: Sequence[Site], squares: Gram, forms: Sequence[Form], linear: Linearisation, basis: Rows
) -> None:
    move = conditioning.flat_direction(
        squares, _plan(squares.pattern()).order[:-1], forms, linear.features, basis
    )
    if move is not None:
        sites = [site for site in flat if move[linear.elements[site.name]].any()] or flat
        raise ModelError(
            f"The posterior is improper: the prior of {quoted(site.name for site in sites)} is "
            "flat, and the data say nothing about some direction of it. Look for collinear "
            "columns, an intercept beside a full set of dummies, or an empty group; or give a "
            f"proper prior.{sites[0].source}"
        )
