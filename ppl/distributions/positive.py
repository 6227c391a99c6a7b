"""Families on the positive half-line."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln, xlogy

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter, restrict
from ppl.distributions.special import capped_exp, log_complement, off_zero
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, gamma_tails, hazard_tails
from ppl.distributions.variates import log_gamma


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
        return restrict(a * jnp.log(b) + xlogy(a - 1, x) - b * x - gammaln(a), a > 0)

    def tails(self, x: Array) -> Tails:
        return gamma_tails(self.concentration, self.rate * x)

    def draw(self, key: Array, shape: Shape) -> Array:
        return off_zero(jnp.exp(log_gamma(key, self.concentration, shape) - jnp.log(self.rate)))

    def moments(self) -> tuple[Array, Array]:
        return self.concentration / self.rate, self.concentration / self.rate**2


class Exponential(Gamma):
    """Exponential distribution with mean `1 / rate`."""

    domains: ClassVar = {"rate": supports.positive}

    def __init__(self, rate: Array = 1.0) -> None:
        super().__init__(1.0, rate)

    def tails(self, x: Array) -> Tails:
        return hazard_tails(jnp.log(self.rate) + jnp.log(x))

    def draw(self, key: Array, shape: Shape) -> Array:
        return jax.random.exponential(key, shape) / self.rate


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal variables."""

    domains: ClassVar = {"df": supports.positive}

    def __init__(self, df: Array) -> None:
        self.df = parameter(df)
        super().__init__(self.df / 2, 0.5)


class InverseGamma(Gamma):
    """The reciprocal of `Gamma(concentration, rate)` (SciPy's `scale` is `rate`)."""

    support = supports.positive

    def density(self, x: Array) -> Array:
        return super().density(1 / x) - 2 * jnp.log(x)

    def tails(self, x: Array) -> Tails:
        return super().tails(1 / x)[::-1]

    def draw(self, key: Array, shape: Shape) -> Array:
        return 1 / super().draw(key, shape)

    def moments(self) -> tuple[Array, Array]:
        a = jnp.asarray(self.concentration)
        mean = jnp.where(a > 1, self.rate / (a - 1), jnp.inf)
        return mean, jnp.where(a > 2, mean**2 / (a - 2), jnp.inf)


class Weibull(Distribution):
    """Weibull distribution, with survival function `exp(-(x / scale) ** concentration)`."""

    domains: ClassVar = {"scale": supports.positive, "concentration": supports.positive}
    support = supports.nonnegative

    def __init__(self, scale: Array, concentration: Array) -> None:
        self.scale, self.concentration = parameter(scale), parameter(concentration)

    def density(self, x: Array) -> Array:
        k, log_z = self.concentration, jnp.log(jnp.where(x == 0, 1.0, x)) - jnp.log(self.scale)
        at_zero = jnp.where(k == 1, 0.0, jnp.where(k < 1, jnp.inf, -jnp.inf))
        kernel = jnp.where(x == 0, at_zero, (k - 1) * log_z - capped_exp(k * log_z))
        return jnp.log(k) - jnp.log(self.scale) + kernel

    def tails(self, x: Array) -> Tails:
        return hazard_tails(self.concentration * (jnp.log(x) - jnp.log(self.scale)))

    def draw(self, key: Array, shape: Shape) -> Array:
        return off_zero(self.scale * jax.random.exponential(key, shape) ** (1 / self.concentration))

    def moments(self) -> tuple[Array, Array]:
        first, second = gammaln(1 + 1 / self.concentration), gammaln(1 + 2 / self.concentration)
        mean = self.scale * jnp.exp(first)
        return mean, mean**2 * jnp.expm1(second - 2 * first)


class Pareto(Distribution):
    """Pareto distribution from `scale` upwards, with survival function `(scale / x) ** alpha`."""

    domains: ClassVar = {"scale": supports.positive, "alpha": supports.positive}

    def __init__(self, scale: Array, alpha: Array) -> None:
        self.scale, self.alpha = parameter(scale), parameter(alpha)

    @property
    def support(self) -> Support:
        return supports.GreaterThan(self.scale, inclusive=True)

    def density(self, x: Array) -> Array:
        return jnp.log(self.alpha) + self.alpha * (jnp.log(self.scale) - jnp.log(x)) - jnp.log(x)

    def tails(self, x: Array) -> Tails:
        upper = -self.alpha * jnp.log1p((x - self.scale) / self.scale)
        return log_complement(upper), upper

    def draw(self, key: Array, shape: Shape) -> Array:
        return self.scale * jnp.exp(jax.random.exponential(key, shape) / self.alpha)

    def moments(self) -> tuple[Array, Array]:
        a = jnp.asarray(self.alpha)
        mean = jnp.where(a > 1, a * self.scale / (a - 1), jnp.inf)
        return mean, jnp.where(a > 2, mean**2 / (a * (a - 2)), jnp.inf)
