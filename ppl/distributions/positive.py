"""Families on the positive half-line."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln, xlogy

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter
from ppl.distributions.normal import Normal
from ppl.distributions.real import Cauchy, Flat, StudentT
from ppl.distributions.supports import Support


class HalfFlat(Flat):
    """An improper constant density on the positive numbers."""

    support = supports.nonnegative


class _Half(Distribution):
    """The absolute value of a distribution that is symmetric about zero."""

    domains: ClassVar[dict[str, Support]] = {"scale": supports.positive}
    support = supports.nonnegative

    def __init__(self, whole: Normal | StudentT) -> None:
        self.whole, self.scale = whole, whole.scale

    def density(self, x: Array) -> Array:
        return self.whole.density(x) + float(np.log(2))

    def draw(self, key: Array, shape: Shape) -> Array:
        return jnp.abs(self.whole.draw(key, shape))


class HalfNormal(_Half):
    """The absolute value of `Normal(0, scale)`."""

    def __init__(self, scale: Array = 1.0) -> None:
        super().__init__(Normal(0.0, scale))

    def moments(self) -> tuple[Array, Array]:
        return self.scale * np.sqrt(2 / np.pi), self.scale**2 * (1 - 2 / np.pi)


class HalfCauchy(_Half):
    """The absolute value of `Cauchy(0, scale)`."""

    def __init__(self, scale: Array = 1.0) -> None:
        super().__init__(Cauchy(0.0, scale))

    def moments(self) -> tuple[Array, Array]:
        return np.inf, np.inf


class HalfStudentT(_Half):
    """The absolute value of `StudentT(df, 0, scale)`."""

    domains: ClassVar = {"df": supports.positive, "scale": supports.positive}

    def __init__(self, df: Array, scale: Array = 1.0) -> None:
        super().__init__(StudentT(df, 0.0, scale))
        self.df = parameter(df)

    def moments(self) -> tuple[Array, Array]:
        df = jnp.asarray(self.df)
        ratio = jnp.exp(gammaln((df + 1) / 2) - gammaln(df / 2))
        mean = 2 * self.scale * jnp.sqrt(df / np.pi) * ratio / (df - 1)
        variance = self.whole.variance - mean**2
        return jnp.where(df > 1, mean, jnp.inf), jnp.where(df > 2, variance, jnp.inf)


class Gamma(Distribution):
    """Gamma distribution with mean `concentration / rate` (SciPy's `scale` is `1 / rate`)."""

    domains: ClassVar[dict[str, Support]] = {
        "concentration": supports.positive,
        "rate": supports.positive,
    }
    support = supports.nonnegative

    def __init__(self, concentration: Array, rate: Array = 1.0) -> None:
        self.concentration, self.rate = parameter(concentration), parameter(rate)

    def density(self, x: Array) -> Array:
        a, b = self.concentration, self.rate
        return a * jnp.log(b) + xlogy(a - 1, x) - b * x - gammaln(a)

    def draw(self, key: Array, shape: Shape) -> Array:
        draw = jax.random.gamma(key, self.concentration, shape) / self.rate
        # A small concentration underflows to 0, where the density is infinite.
        return jnp.maximum(draw, jnp.finfo(draw.dtype).tiny)

    def moments(self) -> tuple[Array, Array]:
        return self.concentration / self.rate, self.concentration / self.rate**2


class Exponential(Gamma):
    """Exponential distribution with mean `1 / rate`."""

    domains: ClassVar = {"rate": supports.positive}

    def __init__(self, rate: Array = 1.0) -> None:
        super().__init__(1.0, rate)

    def draw(self, key: Array, shape: Shape) -> Array:
        return jax.random.exponential(key, shape) / self.rate


class InverseGamma(Gamma):
    """The reciprocal of `Gamma(concentration, rate)` (SciPy's `scale` is `rate`)."""

    support = supports.positive

    def density(self, x: Array) -> Array:
        return super().density(1 / x) - 2 * jnp.log(x)

    def draw(self, key: Array, shape: Shape) -> Array:
        return 1 / super().draw(key, shape)

    def moments(self) -> tuple[Array, Array]:
        a = jnp.asarray(self.concentration)
        mean = jnp.where(a > 1, self.rate / (a - 1), jnp.inf)
        return mean, jnp.where(a > 2, mean**2 / (a - 2), jnp.inf)
