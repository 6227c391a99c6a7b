"""A positive definite parameter, in whichever form it was given."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from ppl.arrays import Array
from ppl.distributions import supports
from ppl.distributions.supports.matrix import diagonal, is_symmetric


class Spread:
    """A covariance or scale matrix, given as itself, its inverse or its lower Cholesky factor."""

    def __init__(self, form: str, given: Array) -> None:
        if given.ndim < 2 or given.shape[-1] != given.shape[-2]:
            raise ValueError(f"`{form}` must be square, not of shape {given.shape}.")
        self.form, self.given, self.size = form, given, given.shape[-1]
        self._inverted = form in ("precision_matrix", "rate_matrix")
        self._factored = form == "scale_tril"

    @property
    def matrix(self) -> Array:
        return outer(self.root) if self._inverted or self._factored else self.given

    @property
    def inverse(self) -> Array:
        return self.given if self._inverted else outer(self.whitener.mT)

    @property
    def root(self) -> Array:
        """The lower Cholesky factor of `matrix`."""
        if self._inverted:
            return invert_lower(self.whitener)
        return self.given if self._factored else jnp.linalg.cholesky(self.given)

    @property
    def whitener(self) -> Array:
        """The inverse of `root`. From a banded `inverse` it comes out banded."""
        if self._inverted:
            return jnp.linalg.cholesky(self.given[..., ::-1, ::-1])[..., ::-1, ::-1].mT
        return invert_lower(self.root)

    @property
    def log_volume(self) -> Array:
        """The log determinant of `root`; NaN if the matrix given is invalid."""
        half = -log_determinant(self.whitener) if self._inverted else log_determinant(self.root)
        # Factorising and solving would pass over a wrong upper triangle.
        shaped = supports.lower_triangular.contains if self._factored else is_symmetric
        # The NaN is computed: as a constant, it would spoil a weighted sum of the two branches.
        return half + jnp.log(jnp.where(shaped(self.given), 1.0, -1.0))


def transform(matrix: Array, vectors: Array) -> Array:
    return jnp.einsum("...ij,...j->...i", matrix, vectors)


def outer(root: Array) -> Array:
    return root @ root.mT


def log_determinant(triangle: Array) -> Array:
    return jnp.sum(jnp.log(diagonal(triangle)), -1)


def invert_lower(lower: Array) -> Array:
    identity = jnp.broadcast_to(np.eye(lower.shape[-1]), lower.shape)
    return solve_triangular(lower, identity, lower=True)
