"""The learnt independence proposal: a mixture of Student-t distributions.

Its components follow a curved ridge or the long tail of a log scale, where one alone would be too
thin and chains would stick. A share of each has only 2 degrees of freedom, for the same reason.
That widens all the coordinates at once, and among many it is one at a time that strays. So from
three on, a last component spans all the draws, with one coordinate stretched, chosen at random.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, is_traced

FITTED = 5
STRETCH, STRETCHED_SHARE = 4.0, 0.2
MAX_ROWS, ITERATIONS = 5000, 20


class TMixture(NamedTuple):
    """Points are columns. The first axis of each field runs over the components."""

    weights: Array
    centres: Array
    roots: Array
    whiteners: Array
    log_heights: Array  # Of each weight over its root's determinant, up to a constant.

    @classmethod
    def fit(cls, draws: Array, root: Array, worth: Array) -> "TMixture":
        """From rows of draws, `worth` so many independent ones, whose covariance has this root.

        The fewer they are worth, the closer every component stays to that covariance.
        """
        xp = root.__array_namespace__()
        draws, mean = draws[:: len(draws) // MAX_ROWS + 1], draws.mean(0)
        white = xp.linalg.solve(root, (draws - mean).T)
        shares, centres, roots = _cluster(white, xp.minimum(worth, len(draws)))
        # Small components lie in the tails, where too much weight costs less than too little.
        weights, centres = shares**0.75 / xp.sum(shares**0.75), mean + centres @ root.T
        if len(root) > 2:
            weights = xp.append(weights * (1 - STRETCHED_SHARE), STRETCHED_SHARE)
            centres, roots = xp.vstack([centres, mean]), xp.vstack([roots, xp.eye(len(root))[None]])
        heights = xp.log(weights) - xp.linalg.slogdet(roots)[1]
        whiteners = xp.linalg.inv(roots) @ xp.linalg.inv(root)
        return cls(weights, centres, root @ roots, whiteners, heights)

    @property
    def freedom(self) -> int:
        """Even, so that a chi-square draw is a sum of exponentials."""
        return (10 + self.centres.shape[1]) // 2 * 2

    @property
    def heavy_share(self) -> float:
        return 0.4 if len(self.weights) == FITTED else 0.25

    def draw(self, normals: Array, uniforms: Array) -> Array:
        """From a normal for each coordinate, and `freedom / 2 + 2` uniforms."""
        heavy, exponentials = uniforms[1] < self.heavy_share, -jnp.log(uniforms[2:])
        size, ends = len(normals), jnp.cumsum(self.weights)
        if len(ends) > FITTED:
            last, chosen = uniforms[0] >= ends[-2], jnp.floor(size * uniforms[1])
            normals *= jnp.where(last & (np.arange(size)[:, None] == chosen), STRETCH, 1)
            heavy &= ~last
        t = normals * jax.lax.rsqrt(jnp.where(heavy, exponentials[0], exponentials.mean(0)))
        each = self.centres[..., None] + _apply(self.roots, t)
        points = each[0]
        for k in range(1, len(each)):
            points = jnp.where(uniforms[0] >= ends[k - 1], each[k], points)
        return points

    def log_density(self, points: Array) -> Array:
        """Up to a constant."""
        size, each = len(points), _apply(self.whiteners, points - self.centres[..., None]) ** 2

        def logs(squares: Array, heights: Array, freedom: int, share: float) -> Array:
            falls = (freedom + size) / 2 * jnp.log(1 + squares / freedom)
            return _log_peak(freedom, size) + math.log(share) + heights - falls

        squares, heights = each.sum(1), self.log_heights[:, None]
        parts = [
            logs(squares[:FITTED], heights[:FITTED], freedom, share)
            for freedom, share in ((self.freedom, 1 - self.heavy_share), (2, self.heavy_share))
        ]
        if len(each) > FITTED:
            stretched = squares[-1] - (1 - STRETCH**-2) * each[-1]
            parts.append(logs(stretched, heights[-1], self.freedom, 1 / (size * STRETCH)))
        return jax.nn.logsumexp(jnp.concatenate(parts), axis=0)


def _log_peak(freedom: int, size: int) -> float:
    return (
        math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2) - size / 2 * math.log(freedom)
    )


def _apply(triangles: Array, columns: Array) -> Array:
    """`triangles @ columns`, as sums that fuse with what surrounds them where they are short."""
    size = triangles.shape[-1]
    if size > 6:
        return triangles @ columns
    return sum(triangles[..., j, None] * columns[..., j, None, :] for j in range(size))


def _cluster(white: Array, worth: Array) -> tuple[Array, Array, Array]:
    """The shares, centres and roots of a normal mixture, by EM with a standard normal prior."""
    xp, (size, count) = white.__array_namespace__(), white.shape
    prior = (2 + size**2 / 4) * count / (worth + 1e-3)  # In rows.

    def iterate(_: int, mixture: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        shares, centres, roots = mixture
        squares = xp.sum((xp.linalg.inv(roots) @ (white - centres[..., None])) ** 2, axis=1)
        logs = (xp.log(shares) - xp.linalg.slogdet(roots)[1])[:, None] - squares / 2
        members = xp.exp(logs - logs.max(0))
        members /= members.sum(0)
        totals = members.sum(1) + prior
        centres = members @ white.T / totals[:, None]
        gaps = white - centres[..., None]
        spreads = (gaps * members[:, None]) @ gaps.mT + prior * xp.eye(size)
        spreads += 1e-6 * spreads * xp.eye(size)  # Chains stuck far apart would round to singular.
        return totals / totals.sum(), centres, xp.linalg.cholesky(spreads / totals[:, None, None])

    # Starts at all distances from the middle, so that the tails get components of their own.
    ranks = (np.linspace(0.3, 0.99, FITTED) ** 0.5 * (count - 1)).astype(int)
    centres = 0.7 * white.T[xp.argsort(xp.sum(white**2, axis=0))[ranks]]
    mixture = xp.full(FITTED, 1 / FITTED), centres, xp.stack([xp.eye(size)] * FITTED)
    if is_traced(white):
        return jax.lax.fori_loop(0, ITERATIONS, iterate, mixture)
    for number in range(ITERATIONS):
        mixture = iterate(number, mixture)
    return mixture
