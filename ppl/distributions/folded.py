"""The positive halves of families that are symmetric about zero."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, gammaln, log_ndtr

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter
from ppl.distributions.normal import Normal
from ppl.distributions.real import Cauchy, Flat, StudentT
from ppl.distributions.special import LOG_TWO
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, from_one_tail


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
        return self.whole.density(x) + LOG_TWO

    def tails(self, x: Array) -> Tails:
        z = x / self.scale
        if isinstance(self.whole, StudentT):
            return self.whole.folded_tails(z)
        return from_one_tail(
            jnp.where(z < 1, jnp.log(erf(z / 2**0.5)), LOG_TWO + log_ndtr(-z)), z < 1
        )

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
