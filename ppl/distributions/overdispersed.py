"""Families of counts that vary more than binomial or Poisson ones."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from ppl.arrays import Array, Shape, is_traced
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter, restrict, times_log
from ppl.distributions.bounded import Beta
from ppl.distributions.discrete import Binomial, Poisson
from ppl.distributions.special import log_choose, log_rising, log_sum, safe_log
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, beta_tails, summed_tails
from ppl.distributions.variates import log_gamma, poisson


class BetaBinomial(Distribution):
    """Successes in `total_count` trials that share one chance, drawn from a `Beta`."""

    domains: ClassVar = {**Beta.domains, "total_count": supports.counts}

    def __init__(
        self, concentration1: Array, concentration0: Array, total_count: Array = 1
    ) -> None:
        self.concentration1 = parameter(concentration1)
        self.concentration0 = parameter(concentration0)
        self.total_count = parameter(total_count)

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.total_count)

    def density(self, x: Array) -> Array:
        a, b, n = self.concentration1, self.concentration0, self.total_count
        chance = log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n)
        return restrict(log_choose(n, x) + chance, self.valid())

    def tails(self, x: Array) -> Tails:
        if is_traced(self.total_count):
            raise ValueError(
                "The distribution function of BetaBinomial is a sum over every count, so its "
                "`total_count` must be a number or a NumPy array."
            )
        counts = np.arange(float(self.total_count.max()) + 1)
        a, b, n = (value[..., None] for value in self.parameters.values())
        log_masses = restrict(BetaBinomial(a, b, n).density(jnp.minimum(counts, n)), counts <= n)
        return summed_tails(log_masses, x)

    def draw(self, key: Array, shape: Shape) -> Array:
        chance_key, count_key = jax.random.split(key)
        chance = Beta(self.concentration1, self.concentration0).draw(chance_key, shape)
        return Binomial(self.total_count, chance).draw(count_key, shape)

    def moments(self) -> tuple[Array, Array]:
        chance, variance = Beta(self.concentration1, self.concentration0).moments()
        n = self.total_count
        return n * chance, n * variance * (self.concentration1 + self.concentration0 + n)


class NegativeBinomial2(Distribution):
    """Counts with this `mean`, and variance `mean + mean ** 2 / concentration`."""

    domains: ClassVar = {"mean": supports.nonnegative, "concentration": supports.positive}
    support = supports.counts

    def __init__(self, mean: Array, concentration: Array) -> None:
        self._mean, self.concentration = parameter(mean), parameter(concentration)

    @property
    def parameters(self) -> dict[str, Array]:
        return {"mean": self._mean, "concentration": self.concentration}

    def density(self, x: Array) -> Array:
        mean, k = self._mean, self.concentration
        chance = times_log(x, mean / (mean + k)) - k * jnp.log1p(mean / k)
        return restrict(log_rising(k, x) - gammaln(x + 1) + chance, self.valid())

    def tails(self, x: Array) -> Tails:
        k = self.concentration
        # The cap leaves a mean of 0 as good as exact, with a finite slope in the concentration.
        return beta_tails(k, x + 1, jnp.minimum(jnp.log(k) - safe_log(self._mean), 1e4))

    def draw(self, key: Array, shape: Shape) -> Array:
        rate_key, count_key = jax.random.split(key)
        spread = jnp.exp(log_gamma(rate_key, self.concentration, shape)) / self.concentration
        return poisson(count_key, self._mean * spread, shape)

    def moments(self) -> tuple[Array, Array]:
        return self._mean, self._mean + self._mean**2 / self.concentration


class ZeroInflatedPoisson(Distribution):
    """0 with probability `gate`, and otherwise `Poisson(rate)`."""

    domains: ClassVar = {"gate": supports.unit_interval, "rate": supports.nonnegative}
    support = supports.counts

    def __init__(self, gate: Array, rate: Array = 1.0) -> None:
        self.gate, self.rate = parameter(gate), parameter(rate)

    def density(self, x: Array) -> Array:
        counted = safe_log(1 - self.gate) + Poisson(self.rate).density(x)
        gated = jnp.where(x == 0, safe_log(self.gate), -jnp.inf)
        return restrict(log_sum(jnp.stack(jnp.broadcast_arrays(gated, counted), -1)), self.valid())

    def tails(self, x: Array) -> Tails:
        lower, upper = (safe_log(1 - self.gate) + tail for tail in Poisson(self.rate).tails(x))
        return jnp.logaddexp(safe_log(self.gate), lower), upper

    def draw(self, key: Array, shape: Shape) -> Array:
        gate_key, count_key = jax.random.split(key)
        gated = jax.random.bernoulli(gate_key, self.gate, shape)
        return jnp.where(gated, 0, poisson(count_key, self.rate, shape))

    def moments(self) -> tuple[Array, Array]:
        mean = (1 - self.gate) * self.rate
        return mean, mean * (1 + self.gate * self.rate)
