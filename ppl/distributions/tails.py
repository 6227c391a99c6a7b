"""The two tails of a scalar distribution, `log P(X <= x)` and `log P(X > x)`.

Each is accurate however small its probability. JAX's incomplete gamma and beta functions are no
use for that: they underflow, and the beta function has no derivative in its shapes.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import gammaln, ndtri

from ppl.arrays import Array
from ppl.distributions.special import capped_exp, log_complement, log_rising, log_sum, safe_log

Tails: TypeAlias = tuple[Array, Array]
MAX_TERMS = 100_000


def from_one_tail(log_tail: Array, is_lower: Array) -> Tails:
    """Both tails from one, which should not be near 1."""
    other = log_complement(log_tail)
    return jnp.where(is_lower, log_tail, other), jnp.where(is_lower, other, log_tail)


def hazard_tails(log_hazard: Array) -> Tails:
    """The tails where the upper one is `exp(-hazard)`."""
    hazard = capped_exp(log_hazard)
    slight = log_hazard < -20
    lower = log_complement(-jnp.where(slight, 1.0, hazard))
    return jnp.where(slight, log_hazard - hazard / 2, lower), -hazard


def summed_tails(log_masses: Array, x: Array) -> Tails:
    """The tails of the outcomes 0, 1, ..., whose log masses lie along the last axis."""
    below = np.arange(log_masses.shape[-1]) <= x[..., None]
    lower = log_sum(jnp.where(below, log_masses, -jnp.inf))
    return lower, log_sum(jnp.where(below, -jnp.inf, log_masses))


def log_mass_between(start: Tails, end: Tails) -> Array:
    """`log P(start < X <= end)`, as a difference of whichever tails are the smaller."""
    use_lower = end[0] < start[1]
    whole, excess = jnp.where(use_lower, end[0], start[1]), jnp.where(use_lower, start[0], end[1])
    return whole + log_complement(excess - jnp.where(whole == -jnp.inf, 0.0, whole))


@jax.jit
def gamma_tails(a: Array, x: Array) -> Tails:
    """The tails of `Gamma(a, 1)` at `x`."""
    a, x = jnp.broadcast_arrays(a, jnp.minimum(x, jnp.finfo(x.dtype).max))
    is_lower = x < a + 1
    front = a * safe_log(x) - x - gammaln(a) - jnp.log(jnp.where(is_lower, a, x))
    return from_one_tail(front + _log_fraction(_gamma_term, a, x), is_lower)


@jax.jit
def beta_tails(a: Array, b: Array, log_odds: Array) -> Tails:
    """The tails of `Beta(a, b)` at the point with these log odds."""
    a, b, log_odds = jnp.broadcast_arrays(a, b, log_odds)
    small, big = jnp.where(a < b, a, b), jnp.where(a < b, b, a)
    log_beta = gammaln(small) - log_rising(big, small)
    # The fraction converges below about the mean. Above it, the mirror image's does.
    is_lower = log_odds < jnp.log1p(a) - jnp.log1p(b)
    a, b = jnp.where(is_lower, a, b), jnp.where(is_lower, b, a)
    log_odds = jnp.where(is_lower, log_odds, -log_odds)
    log_x, log_rest = jax.nn.log_sigmoid(log_odds), jax.nn.log_sigmoid(-log_odds)
    front = a * log_x + b * log_rest - jnp.log(a) - log_beta
    return from_one_tail(front + _log_fraction(_beta_term, a, b, jnp.exp(log_x)), is_lower)


def _gamma_term(n: Array, a: Array, x: Array) -> Array:
    half, odd = n // 2, n % 2 == 1
    lower = jnp.where(odd, -(a + half), half) / (a + n - 1) * (x / (a + n))
    return jnp.where(x < a + 1, lower, jnp.where(odd, half + 1 - a, half) / x)


def _beta_term(n: Array, a: Array, b: Array, x: Array) -> Array:
    half, odd = n // 2, n % 2 == 1
    first, second = jnp.where(odd, -(a + half), half), jnp.where(odd, a + b + half, b - half)
    return first / (a + n - 1) * (second / (a + n)) * x


def _sum_fraction(term: Callable[..., Array], *arguments: Array) -> Array:
    """The log of `1 / (1 + d1 / (1 + d2 / ...))`, where `dn` is `term(n, *arguments)`."""
    ones = jnp.ones_like(arguments[0])

    def extend(state: Array) -> Array:
        n, total, change, ratio, doubt = state
        step = term(n, *arguments) * ratio
        factor = -step / (1 + step)
        # A whole-number shape ends the fraction, but not its derivative. So what has to vanish is
        # the change with any one of its factors left out.
        doubt = doubt * jnp.abs(factor) + jnp.abs(change)
        return n + 1, total + change * factor, change * factor, 1 / (1 + step), doubt

    def unsettled(state: Array) -> Array:
        _, total, _, _, doubt = state
        return doubt > jnp.finfo(ones.dtype).eps * jnp.abs(total)

    start: Array = 1, ones, ones, ones, ones
    state = jax.lax.while_loop(lambda s: (s[0] < MAX_TERMS) & unsettled(s).any(), extend, start)
    return jnp.where(unsettled(state), jnp.nan, jnp.log(state[1]))


_log_fraction = jax.custom_jvp(_sum_fraction, nondiff_argnums=(0,))


@partial(_log_fraction.defjvp, symbolic_zeros=True)
def _log_fraction_slope(term: Callable[..., Array], arguments: Array, tangents: Array) -> Array:
    """A loop has no reverse derivative, but one forward pass gives every element's slope."""
    moving = [k for k, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

    def shifted(shifts: Array) -> tuple[Array, Array]:
        moved = [x + shifts[moving.index(k)] if k in moving else x for k, x in enumerate(arguments)]
        return (_sum_fraction(term, *moved),) * 2

    slopes, value = jax.jacfwd(shifted, has_aux=True)(jnp.zeros(len(moving), arguments[0].dtype))
    return value, sum(slopes[..., place] * tangents[k] for place, k in enumerate(moving))


def normal_quantile(target: Tails) -> Array:
    """The point at which a standard normal has these tails."""
    log_tail = jnp.minimum(*target)
    # Where the probability would underflow, iterate on the asymptotic series for Mills's ratio.
    square = -2 * log_tail
    for _ in range(5):
        series = 1 - (1 - 3 * (1 - 5 * (1 - 7 / square) / square) / square) / square
        square = -2 * log_tail - jnp.log(2 * np.pi * square / series**2)
    depth = jnp.where(log_tail < -80, jnp.sqrt(square), -ndtri(jnp.exp(log_tail)))
    return jnp.where(target[0] < target[1], -depth, depth)


def search_quantile(tails: Callable[[Array], Tails], target: Tails) -> Array:
    """The least point whose lower tail reaches the target's.

    Floats are ordered as their bits are, so bisecting the bits finds it exactly, at any scale.
    """
    lower, upper = jnp.broadcast_arrays(*target)
    floats = jnp.finfo(lower.dtype)
    largest = np.asarray(floats.max).view(f"int{floats.bits}")

    def point(rank: Array) -> Array:
        size = jax.lax.bitcast_convert_type(jnp.abs(rank), lower.dtype)
        return jnp.where(rank < 0, -size, size)

    def halve(_: int, ends: Array) -> Array:
        first, last = ends
        middle = (first >> 1) + (last >> 1) + (first & last & 1)
        found = tails(point(middle))
        reached = jnp.where(lower < upper, found[0] >= lower, found[1] <= upper)
        return jnp.where(reached, first, middle + 1), jnp.where(reached, middle, last)

    ends = jnp.full(lower.shape, -largest), jnp.full(lower.shape, largest)
    rank = jax.lax.fori_loop(0, floats.bits, halve, ends)[1]
    return jnp.where(jnp.isnan(lower + upper), jnp.nan, point(rank))
