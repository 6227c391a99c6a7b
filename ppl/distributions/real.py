"""Families on the whole real line, other than the normal ones."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter
from ppl.distributions.supports import Support


class Flat(Distribution):
    """An improper constant density. The data must make the posterior proper."""

    def density(self, x: Array) -> Array:
        return jnp.zeros(x.shape)


class StudentT(Distribution):
    """Student's t with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    domains: ClassVar[dict[str, Support]] = {
        "df": supports.positive,
        "loc": supports.real,
        "scale": supports.positive,
    }

    def __init__(self, df: Array, loc: Array = 0.0, scale: Array = 1.0) -> None:
        self.df, self.loc, self.scale = parameter(df), parameter(loc), parameter(scale)

    def density(self, x: Array) -> Array:
        half = self.df / 2
        constant = jax.lax.lgamma(half + 0.5) - jax.lax.lgamma(half) - jnp.log(np.pi * self.df) / 2
        spread = jnp.log1p(((x - self.loc) / self.scale) ** 2 / self.df)
        return constant - jnp.log(self.scale) - (half + 0.5) * spread

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.t(key, self.df, shape)

    def moments(self) -> tuple[Array, Array]:
        df = jnp.asarray(self.df)
        variance = jnp.where(df > 2, self.scale**2 * df / (df - 2), jnp.inf)
        return jnp.where(df > 1, self.loc, jnp.nan), jnp.where(df > 1, variance, jnp.nan)


class Cauchy(StudentT):
    """Cauchy distribution with median `loc` and half-width `scale`."""

    domains: ClassVar = {"loc": supports.real, "scale": supports.positive}

    def __init__(self, loc: Array = 0.0, scale: Array = 1.0) -> None:
        super().__init__(1.0, loc, scale)

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.cauchy(key, shape)


class Laplace(Distribution):
    """Double exponential distribution with mean absolute deviation `scale`."""

    domains: ClassVar = {"loc": supports.real, "scale": supports.positive}

    def __init__(self, loc: Array = 0.0, scale: Array = 1.0) -> None:
        self.loc, self.scale = parameter(loc), parameter(scale)

    def density(self, x: Array) -> Array:
        return stats.laplace.logpdf(x, self.loc, self.scale)

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.laplace(key, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, 2 * self.scale**2
