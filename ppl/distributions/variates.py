"""Exact gamma and Poisson draws, by rejection over a whole array at once.

JAX's gamma sampler runs a loop for each element, and is slow to compile and to run. Its Poisson
sampler works in 32 bits, and has the wrong variance at rates from about a million.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from ppl.arrays import Array, Shape
from ppl.distributions.special import STIRLING_FROM, stirling_error
from ppl.keys import as_normals


def normals(key: Array, shape: Shape) -> Array:
    """Drawn flat, since XLA vectorises along the last axis alone, which may be short."""
    return jax.lax.optimization_barrier(jax.random.normal(key, (math.prod(shape),))).reshape(shape)


def open_uniform(key: Array, shape: Shape) -> Array:
    """Uniform draws that are never 0 or 1."""
    draws = jax.random.uniform(key, shape)
    return draws + jnp.finfo(draws.dtype).eps / 2


def until_accepted(
    key: Array, propose: Callable[[Array], tuple[Array, Array]], shape: Shape, rounds: int = 1000
) -> Array:
    """Each element's first accepted proposal, or NaN if there is none in so many rounds.

    `propose(key)` gives candidates and whether each is accepted.
    """

    def again(state: Array) -> Array:
        count, draws, done = state
        candidates, accepted = propose(jax.random.fold_in(key, count))
        return count + 1, jnp.where(accepted & ~done, candidates, draws), done | accepted

    start = 0, jnp.full(shape, jnp.nan, float), jnp.zeros(shape, bool)
    return jax.lax.while_loop(lambda s: (s[0] < rounds) & ~s[2].all(), again, start)[1]


@partial(jax.jit, static_argnames="shape")
def log_gamma(key: Array, concentration: Array, shape: Shape) -> Array:
    """The logs of `Gamma(concentration, 1)` draws, by Marsaglia and Tsang's method.

    They are finite however small the concentration, and NaN where it is invalid.
    """
    a = jnp.asarray(concentration, float)
    valid = (a > 0) & (a < jnp.inf)
    centre = jnp.where(a < 1, a + 1, a) - 1 / 3

    def propose(key: Array) -> tuple[Array, Array]:
        u, v = open_uniform(key, (2, *shape))
        normal = as_normals(u)
        step = normal / jnp.sqrt(9 * centre)
        log_cube = 3 * jnp.log1p(step)  # NaN below -1, which rejects.
        log_chance = normal**2 / 2 + centre * (log_cube - step * (3 + step * (3 + step)))
        # Given acceptance, this is the log of a fresh uniform U; and G(a) = G(a + 1) U^(1/a).
        spare = jnp.log(v) - log_chance
        return log_cube + jnp.where(a < 1, spare / a, 0.0), (spare < 0) | ~valid

    return jnp.where(valid, jnp.log(centre) + until_accepted(key, propose, shape), jnp.nan)


@partial(jax.jit, static_argnames="shape")
def poisson(key: Array, rate: Array, shape: Shape) -> Array:
    """Poisson draws: by inversion at rates below 10, else by Hörmann's transformed rejection."""
    rate = jnp.broadcast_to(jnp.asarray(rate, float), shape)
    large = (rate >= 10) & (rate < jnp.inf)
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = 0.02483 * b - 0.059

    def propose(key: Array) -> tuple[Array, Array]:
        u, v = open_uniform(key, (2, *shape))
        edge = jnp.minimum(u, 1 - u)
        k = jnp.floor((2 * a / edge + b) * (u - 0.5) + rate + 0.43)
        height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b)
        accepted = (k >= 0) & (jnp.log(height) <= _log_poisson_mass(k, rate))
        return jnp.where(large, k, u), accepted | ~large

    draws = until_accepted(key, propose, shape)
    small = _invert_poisson(jnp.where(large, 0.0, draws), rate)
    return jnp.where(large, draws, jnp.where(rate == jnp.inf, rate, small)).astype(int)


def _log_poisson_mass(k: Array, rate: Array) -> Array:
    excess = k - rate
    series = excess - k * jnp.log1p(excess / rate) - jnp.log(2 * np.pi * k) / 2 - stirling_error(k)
    return jnp.where(k < STIRLING_FROM, k * jnp.log(rate) - rate - gammaln(k + 1), series)


def _invert_poisson(level: Array, rate: Array) -> Array:
    def beyond(state: Array) -> Array:
        _, mass, left = state
        return (left > mass) & (mass > jnp.finfo(mass.dtype).eps / 4)

    def climb(state: Array) -> Array:
        k, mass, left = state
        higher = k + 1, mass * rate / (k + 1), left - mass
        return tuple(jnp.where(beyond(state), *pair) for pair in zip(higher, state, strict=True))

    start = jnp.zeros_like(rate), jnp.exp(-rate), level
    return jax.lax.while_loop(lambda state: beyond(state).any(), climb, start)[0]
