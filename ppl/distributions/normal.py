"""The normal families of single elements and of correlated vectors."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import log_ndtr

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import HALF_LOG_TWO_PI, Distribution, Gaussian, exactly_one, parameter
from ppl.distributions.spread import Spread, transform
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, normal_quantile
from ppl.distributions.variates import normals


class Normal(Gaussian):
    """Normal distribution with mean `loc` and standard deviation `scale`."""

    domains: ClassVar = {"loc": supports.real, "scale": supports.positive}

    def __init__(self, loc: Array = 0.0, scale: Array = 1.0) -> None:
        self.loc, self.scale = parameter(loc), parameter(scale)

    def standardise(self, x: Array) -> Array:
        return (x - self.loc) / self.scale

    def log_normaliser(self, x: Array) -> Array:
        return -jnp.log(self.scale) - HALF_LOG_TWO_PI

    def tails(self, x: Array) -> Tails:
        z = self.standardise(x)
        return log_ndtr(z), log_ndtr(-z)

    def quantile(self, target: Tails) -> Array:
        return self.loc + self.scale * normal_quantile(target)

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * normals(key, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, self.scale**2


class LogNormal(Normal):
    """The exponential of `Normal(loc, scale)`."""

    support = supports.positive

    def standardise(self, x: Array) -> Array:
        return super().standardise(jnp.log(x))

    def log_normaliser(self, x: Array) -> Array:
        return super().log_normaliser(x) - jnp.log(x)

    def quantile(self, target: Tails) -> Array:
        return jnp.exp(super().quantile(target))

    def draw(self, key: Array, shape: Shape) -> Array:
        return jnp.exp(super().draw(key, shape))

    def moments(self) -> tuple[Array, Array]:
        mean = jnp.exp(self.loc + self.scale**2 / 2)
        return mean, mean**2 * jnp.expm1(self.scale**2)


class MultivariateNormal(Gaussian):
    """Normal vectors. Give the covariance, its inverse, or its lower Cholesky factor."""

    domains: ClassVar[dict[str, Support]] = {
        "loc": supports.real,
        "covariance_matrix": supports.positive_definite,
        "precision_matrix": supports.positive_definite,
        "scale_tril": supports.lower_triangular,
    }
    event_ndim = 1

    def __init__(
        self,
        loc: Array = 0.0,
        covariance_matrix: Array = None,
        precision_matrix: Array = None,
        scale_tril: Array = None,
    ) -> None:
        given = exactly_one(
            self,
            covariance_matrix=covariance_matrix,
            precision_matrix=precision_matrix,
            scale_tril=scale_tril,
        )
        self.loc, self._spread = parameter(loc), Spread(*given)

    @property
    def parameters(self) -> dict[str, Array]:
        return {"loc": self.loc, self._spread.form: self._spread.given}

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.loc.shape, self._spread.given.shape[:-1])

    @property
    def scale_tril(self) -> Array:
        return self._spread.root

    @property
    def covariance_matrix(self) -> Array:
        return self._spread.matrix

    @property
    def precision_matrix(self) -> Array:
        return self._spread.inverse

    def standardise(self, x: Array) -> Array:
        return transform(self._spread.whitener, x - self.loc)

    def log_normaliser(self, x: Array) -> Array:
        return -self._spread.log_volume - self._spread.size * HALF_LOG_TWO_PI

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + transform(self.scale_tril, normals(key, shape))

    def draw_after(self, key: Array, shape: Shape, start: Array) -> Array:
        # The factor is triangular, so the first elements fix the first normals and no others.
        known, loc = start.shape[-1], jnp.broadcast_to(self.loc, shape)
        root = jnp.broadcast_to(self.scale_tril, (*shape, shape[-1]))[..., :known, :known]
        first = solve_triangular(root, (start - loc[..., :known])[..., None], lower=True)[..., 0]
        noise = normals(key, shape).at[..., :known].set(first)
        return (loc + transform(self.scale_tril, noise)).at[..., :known].set(start)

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
        noise = normals(key, (*batch, self.factor.shape[-1]))
        return self.loc + jnp.tensordot(noise, self.factor, (-1, -1))

    def moments(self) -> tuple[Array, Array]:
        return self.loc, (self.factor**2).sum(-1)
