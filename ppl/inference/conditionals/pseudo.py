"""Gaussian pseudo-observations of some predictors, as a part of a block's quadratic.

Each row adds `weight * (predictor - centre) ** 2`. Those numbers are learnt, so the rows are
multiplied out on the host each time that they change, and the sums reach the device as tuning.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis.factors import ONE, TooLargeError
from ppl.analysis.forms import Features, Form, Rows, compress
from ppl.analysis.gram import MAX_ENTRIES, cross
from ppl.arrays import Array, Floats, entry_rows
from ppl.linalg.elimination import Elimination
from ppl.linalg.rows import add_at, take
from ppl.model.graph import Point


class Pseudo(NamedTuple):
    weights: Array
    centres: Array
    fixed: Array  # The slots of the quadratic, as far as they depend on no other site.
    varying: Array  # For each other pair of features, the sum that their factors multiply.


class PseudoRows:
    def __init__(self, forms: Sequence[Form], features: Features, basis: Rows) -> None:
        own, last = Features(features.factors), basis.shape[1] - 1
        parts = [features.substitute(form.whole(), basis, own) for form in forms]
        self._rows, used = compress(own.stack(parts))
        self.count = self._rows.shape[0]
        widths = np.diff(self._rows.indptr).astype(float)
        if min(widths @ widths, len(used) ** 2) / 2 > MAX_ENTRIES:
            raise TooLargeError
        # The centres are one more feature.
        factor, unknown = np.append(own.factor[used], ONE), np.append(own.unknown[used], last)
        first, second = sparse.triu(cross(abs(self._beside(np.ones(self.count)))), 0, "coo").coords
        pairs = np.stack([first, second])[:, (unknown[first] < last) | (unknown[second] < last)]
        # In this order, additions to one slot seldom follow each other and have to wait.
        self._pairs = pairs[:, np.argsort(pairs[1] - pairs[0], kind="stable")]
        self._ends = unknown[self._pairs]
        self._is_fixed = np.all(factor[self._pairs] == ONE, axis=0)
        factors, places = np.unique(factor[self._pairs[:, ~self._is_fixed]], return_inverse=True)
        self._program, self._places = features.factors.program(factors), places.reshape(2, -1)
        self.pattern = sparse.csr_array(
            (np.ones(pairs.shape[1], bool), self._ends), (last + 1,) * 2
        )
        self.cost = 2 * self._places.size + self._program.size

    def lay_out(self, plan: Elimination) -> None:
        self._slots, self._slot_count = plan.slots(*self._ends), plan.slot_count

    def multiply_out(self, weights: Floats, centres: Floats) -> Pseudo:
        rows = sparse.diags_array(np.sqrt(weights)) @ self._beside(-centres)
        sums = cross(rows)[tuple(self._pairs)] if self._pairs.size else np.zeros(0)
        # Two features of one unknown meet twice on the diagonal.
        sums = sums * (1 + (np.equal(*self._ends) & np.not_equal(*self._pairs)))
        fixed = np.bincount(self._slots[self._is_fixed], sums[self._is_fixed], self._slot_count)
        pseudo = weights, centres, fixed, sums[~self._is_fixed]
        return Pseudo(*(np.asarray(part, weights.dtype) for part in pseudo))

    def slots(self, point: Point, fixed: Array, varying: Array) -> Array:
        factors = self._program(self._program.inputs(point))
        products = varying * take(factors, self._places[0]) * take(factors, self._places[1])
        return add_at(jnp.asarray(fixed), self._slots[~self._is_fixed], products)

    def _beside(self, column: Floats) -> Rows:
        return sparse.hstack([self._rows, sparse.csr_array(column[:, None])], format="csr")


def finite_rows(form: Form, features: Features) -> tuple[Form, np.ndarray]:
    """The form with 0 for each row that may be infinite, as past the last cut point; and which."""
    rows = form.whole().copy()
    entries = entry_rows(rows)
    infinite = np.bincount(entries[~np.isfinite(rows.data)], minlength=form.size) > 0
    rows.data[infinite[entries]] = 0
    rows.eliminate_zeros()
    return Form(features, form.size, rows.__getitem__, form.width), infinite
