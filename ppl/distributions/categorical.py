"""Families that choose among a finite list of outcomes."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import Distribution, parameter, times_log
from ppl.distributions.supports import Support


class _Choice(Distribution):
    """A family with a probability for each outcome, along the last axis of its parameter."""

    domains: ClassVar[dict[str, Support]] = {
        "probs": supports.simplex,
        "logits": supports.log_weights,
    }

    def __init__(self, probs: Array, logits: Array) -> None:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__} takes exactly one of probs, logits.")
        self._form = "logits" if probs is None else "probs"
        self._weights = parameter(logits if probs is None else probs)
        if self._weights.ndim == 0:
            raise ValueError(f"`{self._form}` needs an axis that runs over the outcomes.")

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
            return jnp.log(self._weights)
        return jax.nn.log_softmax(self._weights)


class Categorical(_Choice):
    """The number of one outcome, counted from `low`. Give `probs`, or log weights `logits`."""

    def __init__(self, probs: Array = None, logits: Array = None, low: Array = 0) -> None:
        super().__init__(probs, logits)
        self.low = parameter(low)

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self._weights.shape[:-1], self.low.shape)

    @property
    def support(self) -> Support:
        return supports.Integers(self.low, self.low + self._weights.shape[-1] - 1)

    def density(self, x: Array) -> Array:
        # The log comes last, so that an outcome of probability 0 leaves the gradient finite.
        if self._form == "probs":
            return jnp.log(_pick(self._weights, x - self.low))
        return _pick(self.logits, x - self.low)

    def draw(self, key: Array, shape: Shape) -> Array:
        below = jnp.cumsum(self.probs, -1)
        level = jax.random.uniform(key, (*shape, 1)) * below[..., -1:]
        return (self.low + jnp.sum(below <= level, -1)).astype(int)

    def moments(self) -> tuple[Array, Array]:
        places = np.arange(self._weights.shape[-1])
        mean = (self.probs * places).sum(-1)
        return self.low + mean, (self.probs * (places - mean[..., None]) ** 2).sum(-1)


class DiscreteUniform(Distribution):
    """Each whole number from `low` to `high`, both included, with equal probability."""

    domains: ClassVar = {"low": supports.integers, "high": supports.integers}

    def __init__(self, low: Array = 0, high: Array = 1) -> None:
        self.low, self.high = parameter(low), parameter(high)

    @property
    def support(self) -> Support:
        return supports.Integers(self.low, self.high)

    def density(self, x: Array) -> Array:
        return jnp.zeros(x.shape) - jnp.log(self.high - self.low + 1)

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
        return gammaln(self.total_count + 1) + jnp.sum(chances - gammaln(x + 1), -1)

    def draw(self, key: Array, shape: Shape) -> Array:
        probs = jnp.broadcast_to(self.probs, shape)
        return jax.random.multinomial(key, self.total_count, probs).astype(int)

    def moments(self) -> tuple[Array, Array]:
        mean = self.total_count[..., None] * self.probs
        return mean, mean * (1 - self.probs)


def _pick(table: Array, places: Array) -> Array:
    """The entry at each of `places` along the table's last axis; their other axes broadcast."""
    *batch, count = table.shape
    rows = np.arange(np.prod(batch, dtype=int)).reshape(batch)
    return jnp.ravel(table)[count * rows + jnp.clip(places, 0, count - 1).astype(int)]
