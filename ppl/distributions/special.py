"""Elementary and special functions that stay accurate, with finite gradients, at their edges."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from ppl.arrays import Array

LOG_TWO = float(np.log(2))
STIRLING_FROM = 30.0
"""From here on, `stirling_error` is exact to rounding."""


def namespace(*arrays: Array) -> Any:
    """NumPy for constants, which then stay concrete and compile nothing; otherwise `jax.numpy`."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def safe_log(p: Array) -> Array:
    """`log(p)`, with gradient 0 where `p` is 0."""
    return jnp.where(p == 0, -jnp.inf, jnp.log(jnp.where(p == 0, 1.0, p)))


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`. Unlike JAX's, it fuses into a sum, and its slope needs no logarithm."""
    return jnp.maximum(x, 0) + jnp.log1p(jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.lax.logistic(x))


def capped_exp(x: Array) -> Array:
    """`exp(x)`, held short of overflow: an infinity spoils a gradient even where it is unused."""
    return jnp.exp(jnp.minimum(x, 0.9 * float(np.log(jnp.finfo(x.dtype).max))))


def log_complement(log_p: Array) -> Array:
    """`log(1 - p)`; `-inf` where `p` is 1, or has rounded to more."""
    certain, likely = log_p >= 0, log_p > -LOG_TWO
    near = jnp.log(-jnp.expm1(jnp.where(likely & ~certain, log_p, -1.0)))
    far = jnp.log1p(-jnp.exp(jnp.where(likely, -1.0, log_p)))
    return jnp.where(certain, -jnp.inf, jnp.where(likely, near, far))


def log_sum(logs: Array) -> Array:
    """`logsumexp` over the last axis, with gradient 0 where every term is `-inf`."""
    peak = jax.lax.stop_gradient(jnp.max(logs, -1))
    peak = jnp.where(jnp.abs(peak) == jnp.inf, 0.0, peak)
    return peak + safe_log(jnp.sum(jnp.exp(logs - peak[..., None]), -1))


def stirling_error(x: Array) -> Array:
    """`gammaln(x)` less Stirling's approximation to it."""
    inverse = 1 / x
    return inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))


def log_rising(x: Array, steps: Array) -> Array:
    """`gammaln(x + steps) - gammaln(x)`, without the cancellation that a large `x` brings."""
    large = x >= STIRLING_FROM
    big = jnp.where(large, x, STIRLING_FROM)
    leading = (big - 0.5) * jnp.log1p(steps / big) + steps * (jnp.log(big + steps) - 1)
    series = leading + stirling_error(big + steps) - stirling_error(big)
    return jnp.where(large, series, gammaln(x + steps) - gammaln(x))


def log_choose(n: Array, k: Array) -> Array:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def off_zero(x: Array) -> Array:
    """A positive draw that may have underflowed, moved to where its density is finite."""
    return jnp.maximum(x, jnp.finfo(x.dtype).tiny)


def pick(table: Array, places: Array) -> Array:
    """The entry at each of `places` along the table's last axis; their other axes broadcast."""
    *batch, count = table.shape
    rows = np.arange(np.prod(batch, dtype=int)).reshape(batch)
    return jnp.ravel(table)[count * rows + jnp.clip(places, 0, count - 1).astype(int)]
