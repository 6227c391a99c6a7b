"""Families on the whole real line, other than the normal ones."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter
from ppl.distributions.special import LOG_TWO, capped_exp, log_rising
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, beta_tails, from_one_tail, hazard_tails
from ppl.distributions.variates import log_gamma, normals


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

    def tails(self, x: Array) -> Tails:
        z = (x - self.loc) / self.scale
        # The folded form has no gradient at the centre, where a straight line is exact enough.
        central = jnp.abs(z) < 1e-6
        peak = jnp.exp(log_rising(self.df / 2, 0.5)) / jnp.sqrt(np.pi * self.df)
        line = jnp.log1p(2 * peak * jnp.where(central, z, 0.0))
        beyond = self.folded_tails(jnp.where(central, 1.0, jnp.abs(z)))[1]
        return from_one_tail(jnp.where(central, line, beyond) - LOG_TWO, central | (z < 0))

    def folded_tails(self, z: Array) -> Tails:
        """The tails of the distance from `loc`, in units of `scale`."""
        return beta_tails(0.5, self.df / 2, 2 * jnp.log(z) - jnp.log(self.df))

    def draw(self, key: Array, shape: Shape) -> Array:
        normal_key, stretch_key = jax.random.split(key)
        noise = normals(normal_key, shape) * t_stretch(stretch_key, self.df, shape)
        return self.loc + self.scale * noise

    def moments(self) -> tuple[Array, Array]:
        df = jnp.asarray(self.df)
        variance = jnp.where(df > 2, self.scale**2 * df / (df - 2), jnp.inf)
        return jnp.where(df > 1, self.loc, jnp.nan), jnp.where(df > 1, variance, jnp.nan)


def t_stretch(key: Array, df: Array, shape: Shape) -> Array:
    """Random scales that turn standard normal draws into Student's t."""
    return jnp.exp((jnp.log(df / 2) - log_gamma(key, df / 2, shape)) / 2)


class Cauchy(StudentT):
    """Cauchy distribution with median `loc` and half-width `scale`."""

    domains: ClassVar = {"loc": supports.real, "scale": supports.positive}

    def __init__(self, loc: Array = 0.0, scale: Array = 1.0) -> None:
        super().__init__(1.0, loc, scale)

    def folded_tails(self, z: Array) -> Tails:
        near = z < 1
        angle = jnp.arctan(jnp.where(near, z, 1 / jnp.where(near, 1.0, z)))
        return from_one_tail(jnp.log(angle * (2 / np.pi)), near)

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.cauchy(key, shape)


class _LocationScale(Distribution):
    domains: ClassVar = {"loc": supports.real, "scale": supports.positive}

    def __init__(self, loc: Array = 0.0, scale: Array = 1.0) -> None:
        self.loc, self.scale = parameter(loc), parameter(scale)

    def _standardise(self, x: Array) -> Array:
        return (x - self.loc) / self.scale


class Laplace(_LocationScale):
    """Double exponential distribution with mean absolute deviation `scale`."""

    def density(self, x: Array) -> Array:
        return -jnp.abs(x - self.loc) / self.scale - jnp.log(2 * self.scale)

    def tails(self, x: Array) -> Tails:
        z = self._standardise(x)
        return from_one_tail(jnp.where(z < 0, z, -z) - LOG_TWO, z < 0)

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.laplace(key, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, 2 * self.scale**2


class Logistic(_LocationScale):
    """The distribution whose distribution function is `sigmoid((x - loc) / scale)`."""

    def density(self, x: Array) -> Array:
        z = self._standardise(x)
        return z - 2 * jax.nn.softplus(z) - jnp.log(self.scale)

    def tails(self, x: Array) -> Tails:
        z = self._standardise(x)
        return jax.nn.log_sigmoid(z), jax.nn.log_sigmoid(-z)

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.logistic(key, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc, (np.pi * self.scale) ** 2 / 3


class Gumbel(_LocationScale):
    """The extreme-value distribution of maxima, with mode `loc` (SciPy's `gumbel_r`)."""

    def density(self, x: Array) -> Array:
        z = self._standardise(x)
        return -z - capped_exp(-z) - jnp.log(self.scale)

    def tails(self, x: Array) -> Tails:
        return hazard_tails(-self._standardise(x))[::-1]

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.loc + self.scale * jax.random.gumbel(key, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.loc + np.euler_gamma * self.scale, (np.pi * self.scale) ** 2 / 6
