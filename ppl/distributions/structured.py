"""Normal paths and constrained normal arrays, whose length may come from the site's shape."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import HALF_LOG_TWO_PI, Gaussian, OpenEnded, as_shape, parameter
from ppl.distributions.supports import Support
from ppl.distributions.variates import normals


class Structured(OpenEnded, Gaussian):
    """A normal array with one `scale` for each event."""

    scale: Array

    @property
    def batch_shape(self) -> Shape:
        return self.scale.shape

    @property
    def _element_scale(self) -> Array:
        return self.scale.reshape(self.scale.shape + (1,) * self.event_ndim)


class AR(Structured):
    """Autoregression: `x[t] ~ Normal(sum(coefficients[k] * x[t - 1 - k]), scale)`.

    Values before the first are zero, so the path need not be stationary.
    """

    domains: ClassVar[dict[str, Support]] = {
        "coefficients": supports.real,
        "scale": supports.positive,
    }

    def __init__(
        self, coefficients: Array, scale: Array = 1.0, num_steps: int | None = None
    ) -> None:
        lags = parameter(coefficients)
        self.coefficients, self.scale = lags if lags.ndim else lags[None], parameter(scale)
        self.event_shape = None if num_steps is None else (int(num_steps),)

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.scale.shape, self.coefficients.shape[:-1])

    def standardise(self, x: Array) -> Array:
        order, length = self.coefficients.shape[-1], x.shape[-1]
        padded = jnp.concatenate([jnp.zeros((*x.shape[:-1], order)), x], axis=-1)
        for k in range(order):
            x = x - self.coefficients[..., k, None] * padded[..., order - 1 - k :][..., :length]
        return x / self._element_scale

    def log_normaliser(self, x: Array) -> Array:
        return -x.shape[-1] * (jnp.log(self.scale) + HALF_LOG_TWO_PI)

    def draw(self, key: Array, shape: Shape) -> Array:
        return self._filter(self._element_scale * normals(key, shape))

    def draw_after(self, key: Array, shape: Shape, start: Array) -> Array:
        later = normals(key, (*shape[:-1], shape[-1] - start.shape[-1]))
        shocks = jnp.concatenate([self.standardise(start), later], -1)
        return self._filter(self._element_scale * shocks).at[..., : start.shape[-1]].set(start)

    def moments(self) -> tuple[Array, Array]:
        impulse = self._element_scale * jnp.eye(1, self._known_event_shape()[0])[0]
        response = self._filter(jnp.broadcast_to(impulse, self.shape))
        return 0.0, jnp.cumsum(response**2, axis=-1)

    def _filter(self, shocks: Array) -> Array:
        def step(past: Array, shock: Array) -> tuple[Array, Array]:
            x = jnp.sum(self.coefficients * past, axis=-1) + shock
            return jnp.concatenate([x[..., None], past[..., :-1]], axis=-1), x

        start = jnp.zeros((*shocks.shape[:-1], self.coefficients.shape[-1]))
        return jnp.moveaxis(jax.lax.scan(step, start, jnp.moveaxis(shocks, -1, 0))[1], 0, -1)


class GaussianRandomWalk(AR):
    """A path whose first element, and every step, is `Normal(0, scale)`."""

    domains: ClassVar = {"scale": supports.positive}

    def __init__(self, scale: Array = 1.0, num_steps: int | None = None) -> None:
        super().__init__(1.0, scale, num_steps)


class ZeroSumNormal(Structured):
    """`Normal(0, scale)` elements, conditioned to sum to zero along the last axis.

    With `event_shape`, they sum to zero along each of that many trailing axes.
    """

    domains: ClassVar = {"scale": supports.positive}

    def __init__(self, scale: Array = 1.0, event_shape: int | Shape | None = None) -> None:
        self.scale = parameter(scale)
        self.event_shape = None if event_shape is None else as_shape(event_shape)
        self.event_ndim = len(self.event_shape or (1,))

    @property
    def support(self) -> Support:
        return supports.ZeroSum(self.event_ndim)

    def standardise(self, x: Array) -> Array:
        return x / self._element_scale

    def log_normaliser(self, x: Array) -> Array:
        freedom = math.prod(size - 1 for size in x.shape[-self.event_ndim :])
        return -freedom * (jnp.log(self.scale) + HALF_LOG_TWO_PI)

    def draw(self, key: Array, shape: Shape) -> Array:
        noise = normals(key, self.support.free_shape(shape))
        return self._element_scale * self.support.constrain(noise)[0]

    def moments(self) -> tuple[Array, Array]:
        shrinkage = math.prod(1 - 1 / size for size in self._known_event_shape())
        return 0.0, shrinkage * self._element_scale**2
