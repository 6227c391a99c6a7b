"""The learnt independence proposal: a Student-t, bent to the posterior's quantiles.

Each whitened coordinate is warped piecewise linearly through seven quantiles, which follows the
long left tail of a log scale. A tenth of the draws are three times wider, so that the proposal's
tails stay heavier than the posterior's.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from ppl.arrays import Array, Floats

LEVELS = np.array([0.01, 0.06, 0.25, 0.5, 0.75, 0.94, 0.99])
WIDE_SHARE, WIDE_SCALE = 0.1, 3.0


class Warped(NamedTuple):
    """Points are columns: `mean + root @ warp(t)`."""

    mean: Array
    root: Array
    inverse_root: Array
    knots: Array  # Each whitened coordinate's quantiles at LEVELS, as (levels, size).

    @classmethod
    def fit(cls, draws: Array, root: Array, worth: Array) -> "Warped":
        """From rows of draws, `worth` so many independent ones. With none it is normal in shape."""
        xp = root.__array_namespace__()
        mean, inverse = draws.mean(0), xp.linalg.inv(root)
        quantiles = xp.quantile((draws - mean) @ inverse.T, LEVELS, axis=0)
        trust = worth / (worth + 50)
        knots = trust * quantiles + (1 - trust) * special.ndtri(LEVELS)[:, None]
        return cls(mean, root, inverse, knots)

    @property
    def freedom(self) -> int:
        """Even, so that a chi-square draw is a sum of exponentials."""
        return (6 + len(self.mean)) // 2 * 2

    def draw(self, normals: Array, uniforms: Array) -> Array:
        """From a normal for each coordinate, and `freedom / 2 + 1` uniforms."""
        chi_square = -2 * jnp.sum(jnp.log(uniforms[1:]), axis=0)
        width = jnp.where(uniforms[0] < WIDE_SHARE, WIDE_SCALE, 1.0)
        t = normals * width * jax.lax.rsqrt(chi_square / self.freedom)
        white, _ = _interpolate(t, self._t_knots, self.knots)
        return self.mean[:, None] + self.root @ white

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""
        size, white = len(self.mean), self.inverse_root @ (points - self.mean[:, None])
        t, slope = _interpolate(white, self.knots, self._t_knots)
        squares, power = jnp.sum(t**2, axis=0) / self.freedom, -(self.freedom + size) / 2
        narrow = np.log1p(-WIDE_SHARE).item() + power * jnp.log1p(squares)
        wide = np.log(WIDE_SHARE / WIDE_SCALE**size).item() + power * jnp.log1p(
            squares / WIDE_SCALE**2
        )
        return jnp.logaddexp(narrow, wide) + jnp.sum(jnp.log(slope), axis=0)

    @property
    def _t_knots(self) -> Floats:
        return special.stdtrit(self.freedom, LEVELS)[:, None]


def _interpolate(x: Array, knots: Array, images: Array) -> tuple[Array, Array]:
    """A piecewise-linear map of each row, extended beyond its outer knots, and its slope."""
    knots, images = jnp.asarray(knots)[..., None], jnp.asarray(images)[..., None]
    slopes = jnp.diff(images, axis=0) / jnp.diff(knots, axis=0)
    y, slope = images[0] + slopes[0] * (x - knots[0]), jnp.broadcast_to(slopes[0], x.shape)
    for k in range(1, len(slopes)):
        beyond = x > knots[k]
        y = jnp.where(beyond, images[k] + slopes[k] * (x - knots[k]), y)
        slope = jnp.where(beyond, slopes[k], slope)
    return y, slope
