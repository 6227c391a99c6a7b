"""Families of covariance and correlation matrices."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, all_of, exactly_one, parameter, restrict
from ppl.distributions.special import LOG_TWO, log_rising, off_zero
from ppl.distributions.spread import Spread, invert_lower, log_determinant, outer
from ppl.distributions.supports.matrix import diagonal
from ppl.distributions.variates import log_gamma, normals


class _Covariance(Distribution):
    """A family with `concentration` degrees of freedom, and a scale matrix in any of its forms."""

    domains: ClassVar = {
        "concentration": supports.positive,
        "scale_matrix": supports.positive_definite,
        "rate_matrix": supports.positive_definite,
        "scale_tril": supports.lower_triangular,
    }
    support = supports.positive_definite
    event_ndim = 2

    def __init__(
        self,
        concentration: Array,
        scale_matrix: Array = None,
        rate_matrix: Array = None,
        scale_tril: Array = None,
    ) -> None:
        given = exactly_one(
            self, scale_matrix=scale_matrix, rate_matrix=rate_matrix, scale_tril=scale_tril
        )
        self.concentration, self._spread = parameter(concentration), Spread(*given)

    @property
    def parameters(self) -> dict[str, Array]:
        return {"concentration": self.concentration, self._spread.form: self._spread.given}

    @property
    def requirements(self) -> dict[str, Array]:
        least = self._spread.size - 1
        return {
            f"a `concentration` above {least}, one less than its size": self.concentration > least
        }

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes((*self.concentration.shape, 1, 1), self._spread.given.shape)

    @property
    def scale_matrix(self) -> Array:
        return self._spread.matrix

    @property
    def rate_matrix(self) -> Array:
        return self._spread.inverse

    @property
    def scale_tril(self) -> Array:
        return self._spread.root

    def _log_density(self, root: Array, ratio: Array, log_ratio: Array) -> Array:
        """The density at `outer(root)`, where `outer(ratio)` is Wishart with an identity scale."""
        df, size = self.concentration, self._spread.size
        log_gammas = jnp.sum(gammaln(self._halves), -1) + size * (size - 1) / 4 * np.log(np.pi)
        kernel = df * (log_ratio - size * LOG_TWO / 2) - jnp.sum(ratio**2, (-2, -1)) / 2
        log_density = kernel - (size + 1) * log_determinant(root) - log_gammas
        return restrict(log_density, all_of(self.requirements.values()))

    @property
    def _halves(self) -> Array:
        return (self.concentration[..., None] - np.arange(self._spread.size)) / 2


class Wishart(_Covariance):
    """Positive definite matrices with mean `concentration * scale_matrix`.

    Give `scale_matrix`, its inverse `rate_matrix`, or its lower Cholesky factor `scale_tril`.
    """

    def density(self, x: Array) -> Array:
        root = jnp.linalg.cholesky(x)
        log_ratio = log_determinant(root) - self._spread.log_volume
        return self._log_density(root, self._spread.whitener @ root, log_ratio)

    def draw(self, key: Array, shape: Shape) -> Array:
        return outer(self.scale_tril @ _bartlett(key, self._halves, shape))

    def moments(self) -> tuple[Array, Array]:
        df, scale = self.concentration[..., None, None], self.scale_matrix
        return df * scale, df * (scale**2 + outer(diagonal(scale)[..., None]))


class InverseWishart(_Covariance):
    """The inverse of `Wishart(concentration, rate_matrix=scale_matrix)`, in the same three forms.

    Its mean is `scale_matrix / (concentration - size - 1)`.
    """

    def density(self, x: Array) -> Array:
        root = jnp.linalg.cholesky(x)
        log_ratio = self._spread.log_volume - log_determinant(root)
        return self._log_density(root, invert_lower(root) @ self.scale_tril, log_ratio)

    def draw(self, key: Array, shape: Shape) -> Array:
        return outer(self.scale_tril @ invert_lower(_bartlett(key, self._halves, shape)).mT)

    def moments(self) -> tuple[Array, Array]:
        size, scale = self._spread.size, self.scale_matrix
        spare = jnp.asarray(self.concentration)[..., None, None] - size
        spread = (spare + 1) * scale**2 + (spare - 1) * outer(diagonal(scale)[..., None])
        variance = jnp.where(spare > 3, spread / (spare * (spare - 1) ** 2 * (spare - 3)), jnp.inf)
        undefined = np.where(np.eye(size), np.inf, np.nan)
        return jnp.where(spare > 1, scale / (spare - 1), undefined), variance


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix `R` with density `det(R) ** (concentration - 1)`.

    Row `i` is the direction of `i` standard normal variables and the root of a chi-squared one.
    """

    domains: ClassVar = {"concentration": supports.positive}
    support = supports.correlation_cholesky
    event_ndim = 2

    def __init__(self, dimension: int, concentration: Array = 1.0) -> None:
        if np.ndim(dimension) or dimension % 1 or dimension < 1:
            raise ValueError(f"`dimension` must be a whole number from 1, not {dimension}.")
        self.dimension, self.concentration = int(dimension), parameter(concentration)

    @property
    def shape(self) -> Shape:
        return (*self.concentration.shape, self.dimension, self.dimension)

    def density(self, x: Array) -> Array:
        halves, before = self._halves[..., 1:], np.arange(1, self.dimension) / 2
        constants = log_rising(halves, before) - before * np.log(np.pi)
        rows = constants + 2 * (halves - 1) * jnp.log(diagonal(x)[..., 1:])
        return restrict(jnp.sum(rows, -1), self.valid())

    def draw(self, key: Array, shape: Shape) -> Array:
        rows = _bartlett(key, self._halves, shape)
        return rows / jnp.linalg.norm(rows, axis=-1, keepdims=True)

    def moments(self) -> tuple[Array, Array]:
        halves, total = self._halves[..., None], self._halves[..., :1, None]
        on, below = np.eye(self.dimension), np.tri(self.dimension, k=-1)
        mean = on * jnp.exp(log_rising(halves, 0.5) - log_rising(total, 0.5))
        return mean, (on * halves + below / 2) / total - mean**2

    @property
    def _halves(self) -> Array:
        """Half the degrees of freedom of each row's chi-squared variable."""
        return self.concentration[..., None] + np.arange(self.dimension)[::-1] / 2


def _bartlett(key: Array, halves: Array, shape: Shape) -> Array:
    """Standard normals below a diagonal of chi variables with `2 * halves` degrees of freedom."""
    normal_key, chi_key = jax.random.split(key)
    chi = jnp.sqrt(off_zero(2 * jnp.exp(log_gamma(chi_key, halves, shape[:-1]))))
    return jnp.tril(normals(normal_key, shape), -1) + chi[..., None] * np.eye(shape[-1])
