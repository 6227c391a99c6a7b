"""Families of counts."""

from typing import ClassVar

import jax
from jax.scipy.special import gammaln

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter, restrict, times_log
from ppl.distributions.supports import Support


class Binomial(Distribution):
    """Successes in `total_count` trials. Give `probs` or their log odds, `logits`."""

    domains: ClassVar[dict[str, Support]] = {
        "total_count": supports.counts,
        "probs": supports.unit_interval,
        "logits": supports.real,
    }

    def __init__(self, total_count: Array = 1, probs: Array = None, logits: Array = None) -> None:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__} takes exactly one of probs, logits.")
        self.total_count = parameter(total_count)
        self.probs, self.logits = parameter(probs), parameter(logits)

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.total_count)

    def density(self, x: Array) -> Array:
        n = self.total_count
        ways = gammaln(n + 1) - gammaln(x + 1) - gammaln(n - x + 1)
        if self.probs is None:
            return ways + x * self.logits - n * jax.nn.softplus(self.logits)
        log_mass = ways + times_log(x, self.probs) + times_log(n - x, 1 - self.probs)
        return restrict(log_mass, supports.unit_interval.contains(self.probs))

    def draw(self, key: Array, shape: Shape) -> Array:
        return jax.random.binomial(key, self.total_count, self._probs(), shape).astype(int)

    def moments(self) -> tuple[Array, Array]:
        mean = self.total_count * self._probs()
        return mean, mean * (1 - self._probs())

    def _probs(self) -> Array:
        return jax.nn.sigmoid(self.logits) if self.probs is None else self.probs


class Bernoulli(Binomial):
    """One trial: 1 with probability `probs`, or with log odds `logits`, and otherwise 0."""

    domains: ClassVar = {"probs": supports.unit_interval, "logits": supports.real}

    def __init__(self, probs: Array = None, logits: Array = None) -> None:
        super().__init__(1, probs, logits)

    def draw(self, key: Array, shape: Shape) -> Array:
        return jax.random.bernoulli(key, self._probs(), shape).astype(int)


class Poisson(Distribution):
    """Poisson distribution with mean `rate`."""

    domains: ClassVar = {"rate": supports.nonnegative}
    support = supports.counts

    def __init__(self, rate: Array) -> None:
        self.rate = parameter(rate)

    def density(self, x: Array) -> Array:
        return restrict(times_log(x, self.rate) - self.rate - gammaln(x + 1), self.rate >= 0)

    def draw(self, key: Array, shape: Shape) -> Array:
        return jax.random.poisson(key, self.rate, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.rate, self.rate
