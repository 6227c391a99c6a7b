"""Families that choose among a finite list of outcomes."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from ppl.arrays import Array, Shape, is_traced
from ppl.distributions import supports
from ppl.distributions.base import (
    Distribution,
    exactly_one,
    parameter,
    require_axis,
    restrict,
    times_log,
)
from ppl.distributions.real import Logistic
from ppl.distributions.special import log_complement, pick, safe_log, softplus
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails, summed_tails


class _Choice(Distribution):
    """A family with a probability for each outcome, along the last axis of its parameter."""

    domains: ClassVar[dict[str, Support]] = {
        "probs": supports.simplex,
        "logits": supports.log_weights,
    }

    def __init__(self, probs: Array, logits: Array) -> None:
        self._form, self._weights = exactly_one(self, probs=probs, logits=logits)
        require_axis(self._form, self._weights)

    @property
    def parameters(self) -> dict[str, Array]:
        return {self._form: self._weights}

    @property
    def probs(self) -> Array:
        return self._weights if self._form == "probs" else jax.nn.softmax(self._weights)

    @property
    def logits(self) -> Array:
        """The logs of `probs`."""
        if self._form == "probs":
            return safe_log(self._weights)
        return jax.nn.log_softmax(self._weights)


class Categorical(_Choice):
    """The number of one outcome, counted from `low`. Give `probs`, or log weights `logits`."""

    domains: ClassVar = {**_Choice.domains, "low": supports.integers}

    def __init__(self, probs: Array = None, logits: Array = None, low: Array = 0) -> None:
        super().__init__(probs, logits)
        self.low = parameter(low)

    @property
    def parameters(self) -> dict[str, Array]:
        return {**super().parameters, "low": self.low}

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self._weights.shape[:-1], self.low.shape)

    @property
    def support(self) -> Support:
        return supports.Integers(self.low, self.low + self._weights.shape[-1] - 1)

    def density(self, x: Array) -> Array:
        # The log comes last, so that an outcome of probability 0 leaves the gradient finite.
        if self._form == "probs":
            return restrict(jnp.log(pick(self._weights, x - self.low)), self.valid())
        return pick(self.logits, x - self.low)

    def tails(self, x: Array) -> Tails:
        return summed_tails(self.logits, x - self.low)

    def draw(self, key: Array, shape: Shape) -> Array:
        place = locate(jnp.cumsum(self.probs, -1), jax.random.uniform(key, shape))
        return self.low.astype(int) + place

    def moments(self) -> tuple[Array, Array]:
        places = np.arange(self._weights.shape[-1])
        mean = (self.probs * places).sum(-1)
        return self.low + mean, (self.probs * (places - mean[..., None]) ** 2).sum(-1)


def locate(cumulative: Array, share: Array) -> Array:
    """The outcome in which this share of the total falls, by bisection along the last axis.

    Unlike a comparison with every outcome, it takes no more memory than its result.
    """
    level, place = share * cumulative[..., -1], jnp.zeros(share.shape, int)
    for power in reversed(range((cumulative.shape[-1] - 1).bit_length())):
        further = place + 2**power
        place = jnp.where(pick(cumulative, further - 1) <= level, further, place)
    return place


class OrderedLogistic(Distribution):
    """How many of the increasing `cutpoints` lie below `predictor` plus logistic noise."""

    domains: ClassVar = {"predictor": supports.real, "cutpoints": supports.increasing}

    def __init__(self, predictor: Array, cutpoints: Array) -> None:
        self.predictor, self.cutpoints = parameter(predictor), parameter(cutpoints)
        require_axis("cutpoints", self.cutpoints, "the boundaries between outcomes")

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.predictor.shape, self.cutpoints.shape[:-1])

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, float(self.cutpoints.shape[-1]))

    def density(self, x: Array) -> Array:
        # A difference of sigmoids is a product, which does not cancel far from the cutpoints.
        ends = np.full((*self.cutpoints.shape[:-1], 1), np.inf)
        edges = jnp.concatenate([-ends, self.cutpoints, ends], -1)
        log_widths = log_complement(edges[..., :-1] - edges[..., 1:])
        above = -softplus(pick(edges[..., :-1], x) - self.predictor)
        below = -softplus(self.predictor - pick(edges[..., 1:], x))
        return restrict(above + below + pick(log_widths, x), self.valid())

    def tails(self, x: Array) -> Tails:
        return Logistic(self.predictor).tails(pick(self.cutpoints, x))

    def draw(self, key: Array, shape: Shape) -> Array:
        return jnp.sum(self.cutpoints < Logistic(self.predictor).draw(key, shape)[..., None], -1)

    def moments(self) -> tuple[Array, Array]:
        each = OrderedLogistic(self.predictor[..., None], self.cutpoints[..., None, :])
        return Categorical(logits=each.density(np.arange(self.cutpoints.shape[-1] + 1))).moments()


class DiscreteUniform(Distribution):
    """Each whole number from `low` to `high`, both included, with equal probability."""

    domains: ClassVar = {"low": supports.integers, "high": supports.integers}

    def __init__(self, low: Array = 0, high: Array = 1) -> None:
        self.low, self.high = parameter(low), parameter(high)

    @property
    def support(self) -> Support:
        return supports.Integers(self.low, self.high)

    @property
    def requirements(self) -> dict[str, Array]:
        return {"`low` at most `high`": self.low <= self.high}

    def density(self, x: Array) -> Array:
        return restrict(jnp.zeros(x.shape) - jnp.log(self.high - self.low + 1), self.valid())

    def tails(self, x: Array) -> Tails:
        count = self.high - self.low + 1
        return jnp.log((x - self.low + 1) / count), safe_log((self.high - x) / count)

    def draw(self, key: Array, shape: Shape) -> Array:
        return jax.random.randint(key, shape, self.low.astype(int), self.high.astype(int) + 1)

    def moments(self) -> tuple[Array, Array]:
        return (self.low + self.high) / 2, ((self.high - self.low + 1) ** 2 - 1) / 12


class Multinomial(_Choice):
    """How often each outcome occurs in `total_count` trials."""

    domains: ClassVar = {"total_count": supports.counts, **_Choice.domains}
    event_ndim = 1

    def __init__(self, total_count: Array = 1, probs: Array = None, logits: Array = None) -> None:
        super().__init__(probs, logits)
        self.total_count = parameter(total_count)

    @property
    def parameters(self) -> dict[str, Array]:
        return {"total_count": self.total_count, **super().parameters}

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes((*self.total_count.shape, 1), self._weights.shape)

    @property
    def support(self) -> Support:
        return supports.Tallies(self.total_count)

    def density(self, x: Array) -> Array:
        if self._form == "probs":
            chances = times_log(x, self._weights)
        else:
            chances = x * jnp.where(x == 0, 0, self.logits)
        log_mass = gammaln(self.total_count + 1) + jnp.sum(chances - gammaln(x + 1), -1)
        return restrict(log_mass, self.valid())

    def draw(self, key: Array, shape: Shape) -> Array:
        if is_traced(self.total_count) or (most := int(np.max(self.total_count, initial=0))) > 64:
            return jax.random.multinomial(
                key, self.total_count, jnp.broadcast_to(self.probs, shape)
            ).astype(int)
        # A few trials are drawn one by one, far sooner than a binomial for each outcome.
        trials = Categorical(self.probs).draw(key, (most, *shape[:-1]))
        made = np.arange(most).reshape(-1, *(1,) * (len(shape) - 1)) < self.total_count
        return jnp.sum(jnp.where(made, trials, -1)[..., None] == np.arange(shape[-1]), 0)

    def moments(self) -> tuple[Array, Array]:
        mean = self.total_count[..., None] * self.probs
        return mean, mean * (1 - self.probs)
