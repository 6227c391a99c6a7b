"""Scalar distributions cut off at bounds, with the mass beyond dropped or heaped on them."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, all_of, parameter, restrict
from ppl.distributions.special import namespace
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, log_mass_between
from ppl.distributions.variates import open_uniform
from ppl.distributions.wrapper import Wrapper, guarded_log_prob

MAX_SUMMED = 1e8
"""The most counts that the moments of a discrete distribution are summed over."""


class _Cut(Wrapper):
    own_domains: ClassVar = {"low": supports.extended_real, "high": supports.extended_real}

    def __init__(self, base: Distribution, low: Array = None, high: Array = None) -> None:
        super().__init__(base)
        if not base.has_tails:
            raise ValueError(
                f"{type(self).__name__} needs a distribution of single numbers that has a "
                f"distribution function (a `tails` method), and {type(base).__name__} has none."
            )
        self.base, self.low, self.high = base, parameter(low), parameter(high)
        self._discrete = base.support.discrete

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.base.shape, np.shape(self.low), np.shape(self.high))

    @property
    def requirements(self) -> dict[str, Array]:
        return super().requirements | self._own_requirements

    @property
    def _own_requirements(self) -> dict[str, Array]:
        low, high = self._limits
        return {"`low` below `high`": low < high}

    def _own_valid(self) -> Array:
        return all_of(self._own_requirements.values())

    @property
    def _limits(self) -> tuple[Array, Array]:
        """The least and the greatest value that the bounds allow."""
        low = -np.inf if self.low is None else self.low
        high = np.inf if self.high is None else self.high
        if self._discrete:
            return namespace(low).ceil(low), namespace(high).floor(high)
        return low, high

    def _outer_tails(self) -> tuple[Tails, Tails]:
        """The base's tails just below the lower bound, and at the upper one."""
        low, high = self._limits
        start = (-np.inf, 0.0) if self.low is None else self.base.log_tails(low - self._discrete)
        return start, (0.0, -np.inf) if self.high is None else self.base.log_tails(high)


class Truncated(_Cut):
    """`base`, given that it lies from `low` to `high`, both included."""

    drawable = True

    @property
    def support(self) -> Support:
        (low, high), (least, most) = self._limits, self.base.support.bounds
        low = least if self.low is None else namespace(low, least).maximum(low, least)
        high = most if self.high is None else namespace(high, most).minimum(high, most)
        return supports.between(low, high, self._discrete)

    @property
    def _own_requirements(self) -> dict[str, Array]:
        low, high = self.support.bounds
        room = low <= high if self._discrete else low < high
        return {"room between `low` and `high` within the support of its base": room}

    def density(self, x: Array) -> Array:
        log_mass = self._log_mass(*self._outer_tails())
        return restrict(self.base.log_prob(x) - log_mass, log_mass != -jnp.inf)

    def tails(self, x: Array) -> Tails:
        (start, end), here = self._outer_tails(), self.base.log_tails(x)
        log_mass = self._log_mass(start, end)
        return log_mass_between(start, here) - log_mass, log_mass_between(here, end) - log_mass

    def quantile(self, target: Tails) -> Array:
        start, end = self._outer_tails()
        log_mass = self._log_mass(start, end)
        lower = jnp.logaddexp(start[0], target[0] + log_mass)
        upper = jnp.logaddexp(end[1], target[1] + log_mass)
        return jnp.clip(self.base.quantile((lower, upper)), *self.support.bounds)

    def draw(self, key: Array, shape: Shape) -> Array:
        share = open_uniform(key, shape)
        x = self.quantile((jnp.log(share), jnp.log1p(-share)))
        return x.astype(int) if self._discrete else x

    def moments(self) -> tuple[Array, Array]:
        if self._discrete:
            return self._summed_moments()
        if self.base.rugged and isinstance(self.base, Wrapper):
            raise NotImplementedError(
                "The mean and variance of a truncated mixture have no closed form. Estimate them "
                "with `sample`."
            )
        mean, variance = self._integrated_moments()
        if type(self.base).moments is Distribution.moments:
            return mean, variance
        # A moment that the base lacks is lacking still on a side that is left open.
        heavy = [~jnp.isfinite(moment) for moment in self.base.moments()]
        reach = sum(jnp.where(jnp.isinf(bound), bound, 0.0) for bound in self.support.bounds)
        mean = jnp.where(heavy[0] & (reach != 0), reach, mean)
        return mean, jnp.where(heavy[1] & (reach != 0), jnp.inf, variance)

    def _log_mass(self, start: Tails, end: Tails) -> Array:
        if self.low is None or self.high is None:
            return start[1] + end[0]
        return log_mass_between(start, end)

    def _integrated_moments(self) -> tuple[Array, Array]:
        """Tanh-sinh quadrature of the quantile function, which no location or scale upsets."""
        reach = np.arcsinh(-np.log(jnp.finfo(jnp.result_type(float)).tiny) / (2 * np.pi))
        t = np.linspace(-reach, reach, 401).reshape(-1, *(1,) * len(self.shape))
        lower, upper = (-np.logaddexp(0, sign * np.pi * np.sinh(t)) for sign in (-1, 1))
        weights = np.cosh(t) * np.exp(lower + upper)
        weights /= weights.sum()
        x = self.quantile((lower + np.zeros(self.shape), upper))
        mean = x[200] + jnp.sum(weights * (x - x[200]), 0)
        return mean, jnp.sum((weights**0.5 * (x - mean)) ** 2, 0)

    def _summed_moments(self) -> tuple[Array, Array]:
        """Sums over all the counts but those in negligible tails, a block at a time."""
        ends = np.log([1e-20, 0.5, 1.0]).reshape(3, *(1,) * len(self.shape))
        first, middle, last = self.quantile((ends + np.zeros(self.shape), ends[::-1]))
        block = np.arange(256.0).reshape(-1, *(1,) * len(self.shape))

        def add(index: Array, sums: Array) -> Array:
            x = first + index * len(block) + block
            mass, offset = jnp.exp(self.log_prob(x)), x - middle
            return sums + jnp.stack([mass, mass * offset, mass * offset**2]).sum(1)

        feasible = last - first < MAX_SUMMED
        blocks = (jnp.where(feasible, last - first, 0).max() // len(block)).astype(int) + 1
        sums = jax.lax.fori_loop(0, blocks, add, jnp.zeros((3, *self.shape)))
        shift, square = jnp.where(feasible, sums[1:] / sums[0], jnp.nan)
        return middle + shift, square - shift**2


class Censored(_Cut):
    """`base`, clipped to `low` and `high`: a value at a bound carries all the mass beyond it."""

    def __init__(self, base: Distribution, low: Array = None, high: Array = None) -> None:
        super().__init__(base, low, high)
        self.has_atoms = not self._discrete

    @property
    def support(self) -> Support:
        xp = namespace(*self._limits, *self.base.support.bounds)
        low, high = (xp.clip(bound, *self._limits) for bound in self.base.support.bounds)
        return supports.between(low, high, self._discrete)

    def density(self, x: Array) -> Array:
        (low, high), log_density = self._limits, guarded_log_prob(self.base, x)
        if self.low is not None:
            log_density = jnp.where(x <= low, self.base.log_cdf(low), log_density)
        if self.high is not None:
            beyond = self.base.log_survival(high - self._discrete)
            log_density = jnp.where(x >= high, beyond, log_density)
        return restrict(log_density, self._own_valid())

    def draw(self, key: Array, shape: Shape) -> Array:
        x = self.base.draw(key, shape)
        return jnp.clip(x, *self._limits).astype(x.dtype)

    def moments(self) -> tuple[Array, Array]:
        start, end = self._outer_tails()
        chances = [jnp.exp(part) for part in (start[0], log_mass_between(start, end), end[1])]
        inner_mean, inner_variance = Truncated(self.base, self.low, self.high).moments()

        def average(below: Array, between: Array, above: Array) -> Array:
            parts = zip(chances, (below, between, above), strict=True)
            return sum(chance * jnp.where(chance > 0, value, 0.0) for chance, value in parts)

        low, high = self._limits
        mean = average(low, inner_mean, high)
        inner = inner_variance + (inner_mean - mean) ** 2
        variance = average((low - mean) ** 2, inner, (high - mean) ** 2)
        return mean, jnp.where(jnp.isinf(mean), jnp.inf, variance)
