"""Sufficient statistics for the Gaussian likelihoods that a general kernel has to evaluate."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis import conditioning
from ppl.analysis.affine import Linearisation, affine_subset
from ppl.analysis.factors import TooLargeError
from ppl.analysis.gram import gram
from ppl.analysis.weights import Weights
from ppl.arrays import Array, distinct
from ppl.linalg.elimination import wide_rows
from ppl.linalg.rows import any_in_batch, multiply, take
from ppl.model.coordinates import Coordinates
from ppl.model.graph import Point, Var
from ppl.model.target import Site, Target, Term

MIN_ROWS = 500


def block_coordinates(target: Target, names: Collection[str]) -> Coordinates:
    """A block's coordinates, under a density that visits no rows where it need not."""
    terms = target.touching(names).terms
    for term in terms:
        if ("reduced", term) not in target.derived:
            target.derived["reduced", term] = _reduce(term, target.select(term.reads))
    reduced = tuple(target.derived["reduced", term] for term in terms)
    return Coordinates(Target(target.sites, reduced), names)


def is_reducible(term: Term) -> bool:
    return bool(term.observed and term.gaussian and term.gaussian[0].size >= MIN_ROWS)


def _reduce(term: Term, sites: list[Site]) -> Term:
    if not (term.gaussian and is_reducible(term)):
        return term
    residual, constant = term.gaussian
    free = [site for site in sites if not (site.support.discrete or site.name in constant.reads)]
    try:
        with np.errstate(all="ignore"):
            reduced = _Statistics(term, residual, constant, affine_subset([residual], free))
    except TooLargeError:
        return term
    return (
        replace(term, log_density=reduced, cost=reduced.cost) if reduced.cost < term.cost else term
    )


class _Statistics:
    """A Gaussian term as a quadratic in the sites that enter it affinely, whatever their priors."""

    def __init__(self, term: Term, residual: Var, constant: Var, sites: Sequence[Site]) -> None:
        linear = Linearisation([residual, constant], sites, rebase=False)
        forms, basis = [(linear.form(residual), True)], linear.unknowns.basis()
        squares = gram(forms, linear.features, basis)
        if squares.unreduced:
            raise TooLargeError
        self._term, self._sites = term, sites
        self._origin = conditioning.origin(
            squares, np.flatnonzero(wide_rows(squares.pattern())[:-1])
        )
        if self._origin.any():
            squares = gram(
                forms, linear.features, basis @ conditioning.Change.shift(self._origin).matrix
            )
        upper = squares.upper
        self._weights = Weights(linear.features, [linear.form(constant).whole()], [upper])
        # One row for each weight and unknown that meet.
        pairs, rows = distinct(self._weights.places(upper.factor) * squares.size + upper.row)
        self._weight, self._unknown = np.divmod(pairs, squares.size)
        constants = upper.constant * np.where(upper.row == upper.column, 1, 2)
        self._matrix = sparse.csr_array(
            (constants, (rows, upper.column)), (len(pairs), squares.size)
        )
        self.cost = 4.0 * (self._matrix.nnz + self._weights.program.size)

    def __call__(self, point: Point) -> Array:
        weights = self._weights.program(self._weights.program.inputs(point))
        elements = [jnp.ravel(point[site.value]) for site in self._sites]
        unknowns = jnp.concatenate([*elements, jnp.ones(1)]) - np.append(self._origin, 0)
        left = take(weights, self._weight) * take(unknowns, self._unknown)
        squares = jnp.sum(left * multiply(self._matrix, unknowns))
        magnitude = jnp.sum(jnp.abs(left) * multiply(abs(self._matrix), jnp.abs(unknowns)))
        error = conditioning.rounding_error(*jax.lax.stop_gradient((squares, magnitude)))
        reduced = multiply(self._weights.total, weights)[0] - squares / 2
        # Where the statistics have lost too many digits, the rows are still there to be read.
        values = {name: point.values[name] for name in sorted(self._term.reads)}
        from_rows = jax.checkpoint(lambda values: self._term.log_density(Point(values)))
        return jax.lax.cond(any_in_batch(error > 0.01), from_rows, lambda _: reduced, values)
