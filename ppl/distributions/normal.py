"""The normal families of single elements and of correlated vectors."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import HALF_LOG_TWO_PI, Distribution, Gaussian, parameter
from ppl.distributions.supports import Support


class Normal(Gaussian):
    """Normal distribution with mean `loc` and standard deviation `scale`."""

    domains: ClassVar = {"loc": supports.real, "scale": supports.positive}

    def __init__(self, loc: Array = 0.0, scale: Array = 1.0) -> None:
        self.loc, self.scale = parameter(loc), parameter(scale)

    def standardise(self, x: Array) -> Array:
        return (x - self.loc) / self.scale

    def log_normaliser(self, x: Array) -> Array:
        return -jnp.log(self.scale) - HALF_LOG_TWO_PI

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.normal(key, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, self.scale**2


class LogNormal(Normal):
    """The exponential of `Normal(loc, scale)`."""

    support = supports.positive

    def standardise(self, x: Array) -> Array:
        return super().standardise(jnp.log(x))

    def log_normaliser(self, x: Array) -> Array:
        return super().log_normaliser(x) - jnp.log(x)

    def draw(self, key: Array, shape: Shape) -> Array:
        return jnp.exp(super().draw(key, shape))

    def moments(self) -> tuple[Array, Array]:
        mean = jnp.exp(self.loc + self.scale**2 / 2)
        return mean, mean**2 * jnp.expm1(self.scale**2)


class MultivariateNormal(Gaussian):
    """Normal vectors. Give the covariance, its inverse, or its lower Cholesky factor."""

    domains: ClassVar[dict[str, Support]] = {
        "loc": supports.real,
        "covariance_matrix": supports.PositiveDefinite(),
        "precision_matrix": supports.PositiveDefinite(),
        "scale_tril": supports.LowerTriangular(),
    }
    event_ndim = 1

    def __init__(
        self,
        loc: Array = 0.0,
        covariance_matrix: Array = None,
        precision_matrix: Array = None,
        scale_tril: Array = None,
    ) -> None:
        matrices = {
            "covariance_matrix": covariance_matrix,
            "precision_matrix": precision_matrix,
            "scale_tril": scale_tril,
        }
        given = [name for name, matrix in matrices.items() if matrix is not None]
        if len(given) != 1:
            raise ValueError(f"MultivariateNormal takes exactly one of {', '.join(matrices)}.")
        self.loc, self._form = parameter(loc), given[0]
        self._matrix = parameter(matrices[self._form])
        if self._matrix.ndim < 2 or self._matrix.shape[-1] != self._matrix.shape[-2]:
            raise ValueError(f"`{self._form}` must be square, not of shape {self._matrix.shape}.")

    @property
    def parameters(self) -> dict[str, Array]:
        return {"loc": self.loc, self._form: self._matrix}

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.loc.shape, self._matrix.shape[:-1])

    @property
    def scale_tril(self) -> Array:
        if self._form == "precision_matrix":
            return _invert(self._whitener)
        return self._matrix if self._form == "scale_tril" else jnp.linalg.cholesky(self._matrix)

    @property
    def covariance_matrix(self) -> Array:
        if self._form == "covariance_matrix":
            return self._matrix
        root = self.scale_tril
        return root @ root.mT

    @property
    def precision_matrix(self) -> Array:
        root = self._whitener
        return root.mT @ root

    @property
    def _whitener(self) -> Array:
        """The inverse of `scale_tril`. From a banded precision it comes out banded."""
        if self._form == "precision_matrix":
            return jnp.linalg.cholesky(self._matrix[..., ::-1, ::-1])[..., ::-1, ::-1].mT
        return _invert(self.scale_tril)

    def standardise(self, x: Array) -> Array:
        return jnp.einsum("...ij,...j->...i", self._whitener, x - self.loc)

    def log_normaliser(self, x: Array) -> Array:
        if self._form == "precision_matrix":
            log_scales = -jnp.log(jnp.diagonal(self._whitener, axis1=-2, axis2=-1))
        else:
            log_scales = jnp.log(jnp.diagonal(self.scale_tril, axis1=-2, axis2=-1))
        return -jnp.sum(log_scales + HALF_LOG_TWO_PI, axis=-1)

    def draw(self, key: Array, shape: Shape) -> Array:
        noise = jax.random.normal(key, shape)
        return self.loc + jnp.einsum("...ij,...j->...i", self.scale_tril, noise)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, self.covariance_matrix.diagonal(axis1=-2, axis2=-1)


class LinearNormal(Distribution):
    """`loc + factor @ z` for a standard normal vector `z`: a normal array of any shape.

    It may live on a subspace, as the conditional of a `ZeroSumNormal` site does. Its density is
    then with respect to volume in that subspace.
    """

    domains: ClassVar = {"loc": supports.real, "factor": supports.real}

    def __init__(self, loc: Array, factor: Array, support: Support = supports.real) -> None:
        self.loc, self.factor, self._support = parameter(loc), parameter(factor), support
        self.event_ndim = self.loc.ndim

    @property
    def support(self) -> Support:
        return self._support

    @property
    def shape(self) -> Shape:
        return self.loc.shape

    @property
    def covariance_matrix(self) -> Array:
        """The covariance of the flattened array."""
        flat = self.factor.reshape(self.loc.size, -1)
        return flat @ flat.T

    def log_prob(self, x: Array) -> Array:
        x = jnp.asarray(x, float)
        batch = x.shape[: x.ndim - self.event_ndim]
        q, r = jnp.linalg.qr(self.factor.reshape(self.loc.size, -1))
        z = solve_triangular(r, q.T @ (x - self.loc).reshape(-1, self.loc.size).T)
        terms = 0.5 * z.T**2 + jnp.log(jnp.abs(jnp.diag(r))) + HALF_LOG_TWO_PI
        inside = jnp.asarray(self.support.contains(x))
        inside = inside.all(tuple(range(len(batch), inside.ndim)))
        return jnp.where(inside, -terms.sum(-1).reshape(batch), -jnp.inf)

    def draw(self, key: Array, shape: Shape) -> Array:
        batch = shape[: len(shape) - self.event_ndim]
        noise = jax.random.normal(key, (*batch, self.factor.shape[-1]))
        return self.loc + jnp.tensordot(noise, self.factor, (-1, -1))

    def moments(self) -> tuple[Array, Array]:
        return self.loc, (self.factor**2).sum(-1)


def _invert(lower: Array) -> Array:
    identity = jnp.broadcast_to(np.eye(lower.shape[-1]), lower.shape)
    return solve_triangular(lower, identity, lower=True)
