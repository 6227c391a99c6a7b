"""Families of counts."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, all_of, exactly_one, parameter, restrict, times_log
from ppl.distributions.special import log_choose, log_complement, safe_log, softplus
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, beta_tails, gamma_tails
from ppl.distributions.variates import open_uniform, poisson


class _Trials(Distribution):
    """A family of independent trials, each with a chance of success or its log odds."""

    def __init__(self, probs: Array = None, logits: Array = None) -> None:
        exactly_one(self, probs=probs, logits=logits)
        self.probs, self.logits = parameter(probs), parameter(logits)

    def _probs(self) -> Array:
        return jax.nn.sigmoid(self.logits) if self.probs is None else self.probs


class Binomial(_Trials):
    """Successes in `total_count` trials. Give `probs` or their log odds, `logits`."""

    domains: ClassVar[dict[str, Support]] = {
        "total_count": supports.counts,
        "probs": supports.unit_interval,
        "logits": supports.extended_real,
    }

    def __init__(self, total_count: Array = 1, probs: Array = None, logits: Array = None) -> None:
        super().__init__(probs, logits)
        self.total_count = parameter(total_count)

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.total_count)

    def density(self, x: Array) -> Array:
        n = self.total_count
        ways, whole = log_choose(n, x), supports.counts.contains(n)
        if self.probs is None:
            sure = jnp.abs(self.logits) == jnp.inf
            logits = jnp.where(sure, 0.0, self.logits)
            log_mass = jnp.where(sure, 0.0, ways + x * logits - n * softplus(logits))
            return restrict(log_mass, all_of([whole, ~sure | (x == n * (self.logits > 0))]))
        log_mass = ways + times_log(x, self.probs) + times_log(n - x, 1 - self.probs)
        return restrict(log_mass, all_of([whole, supports.unit_interval.contains(self.probs)]))

    def tails(self, x: Array) -> Tails:
        p = self.probs
        log_odds = self.logits if p is None else safe_log(p) - safe_log(1 - p)
        return beta_tails(x + 1, jnp.maximum(self.total_count - x, 1), log_odds)[::-1]

    def draw(self, key: Array, shape: Shape) -> Array:
        return jax.random.binomial(key, self.total_count, self._probs(), shape).astype(int)

    def moments(self) -> tuple[Array, Array]:
        mean = self.total_count * self._probs()
        return mean, mean * (1 - self._probs())


class Bernoulli(Binomial):
    """One trial: 1 with probability `probs`, or with log odds `logits`, and otherwise 0."""

    domains: ClassVar = {"probs": supports.unit_interval, "logits": supports.extended_real}

    def __init__(self, probs: Array = None, logits: Array = None) -> None:
        super().__init__(1, probs, logits)

    def density(self, x: Array) -> Array:
        if self.probs is None:  # Cheaper than the general form, and exact at infinite log odds too.
            return -softplus((1 - 2 * x) * self.logits)
        log_mass = jnp.where(x == 1, safe_log(self.probs), safe_log(1 - self.probs))
        return restrict(log_mass, self.valid())

    def draw(self, key: Array, shape: Shape) -> Array:
        return jax.random.bernoulli(key, self._probs(), shape).astype(int)


class Geometric(_Trials):
    """Failures before the first success, so from 0. Give `probs` or their log odds, `logits`."""

    domains: ClassVar = {"probs": supports.PositiveProbability(), "logits": supports.real}
    support = supports.counts

    def density(self, x: Array) -> Array:
        success = jax.nn.log_sigmoid(self.logits) if self.probs is None else jnp.log(self.probs)
        return restrict(success + x * jnp.where(x == 0, 0.0, self._log_failure()), self.valid())

    def tails(self, x: Array) -> Tails:
        upper = (x + 1) * self._log_failure()
        return log_complement(upper), upper

    def draw(self, key: Array, shape: Shape) -> Array:
        return jnp.floor(jnp.log(open_uniform(key, shape)) / self._log_failure()).astype(int)

    def moments(self) -> tuple[Array, Array]:
        mean = jnp.exp(self._log_failure()) / self._probs()
        return mean, mean / self._probs()

    def _log_failure(self) -> Array:
        if self.probs is None:
            return jax.nn.log_sigmoid(-self.logits)
        sure = self.probs == 1
        return jnp.where(sure, -jnp.inf, jnp.log1p(-jnp.where(sure, 0.0, self.probs)))


class Poisson(Distribution):
    """Poisson distribution with mean `rate`."""

    domains: ClassVar = {"rate": supports.nonnegative}
    support = supports.counts

    def __init__(self, rate: Array) -> None:
        self.rate = parameter(rate)

    def density(self, x: Array) -> Array:
        return restrict(times_log(x, self.rate) - self.rate - gammaln(x + 1), self.rate >= 0)

    def tails(self, x: Array) -> Tails:
        return gamma_tails(x + 1, self.rate)[::-1]

    def draw(self, key: Array, shape: Shape) -> Array:
        return poisson(key, self.rate, shape)

    def moments(self) -> tuple[Array, Array]:
        return self.rate, self.rate
