"""The Hamiltonian metric: BlackJAX's Fisher estimators, on the pooled draws of a window.

They match the draws' covariance to the inverse of their gradients'. For a normal posterior that is
exact as soon as the draws span the space, and within Gibbs it leans towards the conditional's.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, to_host

MAX_DENSE, MAX_RANK = 100, 30
ROWS = 1000  # Every window is resampled to this many, so that one compilation serves them all.
Metric = Any
"""An inverse mass: a diagonal, a dense matrix, or BlackJAX's diagonal with a low-rank part."""


def affordable_rank(size: int, cost: float) -> int:
    """All directions for a small block. For a large one, those that add a third to a gradient."""
    return size if size <= MAX_DENSE else int(min(cost / (8 * size), MAX_RANK))


def unit(size: int, rank: int) -> Metric:
    from blackjax.mcmc.metrics import LowRankInverseMassMatrix

    if rank == 0 or size == 1:
        return np.ones(size)
    if rank >= size:
        return np.eye(size)
    return LowRankInverseMassMatrix(np.ones(size), np.zeros((size, rank)), np.ones(rank))


def fit(positions: Array, gradients: Array, previous: Metric, rank: int) -> Metric:
    """From `(chains, steps, size)` draws, each measured from its own chain's mean."""
    chains, steps, size = positions.shape
    rows = np.linspace(0, chains * steps - 1, ROWS).astype(int)
    x, g = ((a - a.mean(1, keepdims=True)).reshape(-1, size)[rows] for a in (positions, gradients))
    spanned = chains * steps >= 4 * min(size, 4 * rank)
    return to_host(_fit(x, g, previous, spanned, rank=min(rank, size)))


def widest_spread(positions: Array, metric: Metric) -> Array:
    """The largest standard deviation of `(chains, steps, size)` draws, in the metric's units."""
    xp, size = positions.__array_namespace__(), positions.shape[-1]
    x = (positions - positions.mean(1, keepdims=True)).reshape(-1, size)
    x = xp.nan_to_num(x[:: max(len(x) // (4 * ROWS), 1)])
    if isinstance(metric, tuple):
        scales, axes, stretch = metric
        x = x / scales + (x / scales) @ axes * (stretch**-0.5 - 1) @ axes.T
    elif metric.ndim == 1:
        x = x / xp.sqrt(metric)
    else:
        scales = xp.sqrt(xp.diag(metric))
        values, axes = xp.linalg.eigh(metric / xp.outer(scales, scales))
        x = (x / scales) @ axes / xp.sqrt(xp.maximum(values, 1e-12))
    # The direction comes from other draws than its spread, which noise would otherwise inflate.
    seen, unseen = x[: len(x) // 2], x[len(x) // 2 :]
    direction = x[0]
    for _ in range(10):
        direction = seen.T @ (seen @ direction)
        direction = direction / (xp.linalg.norm(direction) + 1e-30)
    return xp.sqrt(xp.maximum(xp.mean((unseen @ direction) ** 2), xp.mean(x**2, axis=0).max()))


@partial(jax.jit, static_argnames="rank")
def _fit(x: Array, g: Array, previous: Metric, spanned: Array, rank: int) -> Metric:
    from blackjax.adaptation import metric_estimators as estimators

    low_rank = isinstance(previous, tuple)
    old = previous.sigma**2 if low_rank else jnp.diag(previous) if previous.ndim == 2 else previous
    # In units of the draws' spread, so that the estimators' floors do not depend on the data's.
    spread, g = x.std(0), jnp.nan_to_num(g, posinf=0, neginf=0)
    # A gradient that never changes, as under a flat density, says nothing of the scale.
    informative = spread * g.std(0) > 1e-4
    x, g = jnp.where(informative, x / spread, 0), jnp.where(informative, g * spread, 0)
    variance = estimators.fisher_score_diagonal_from_moments(x.var(0), g.var(0))
    variance = jnp.where(informative, variance * spread**2, old)
    if not low_rank and previous.ndim == 1:
        return variance
    found = estimators.fisher_score_low_rank(x, g, rank, cutoff=2.0 if low_rank else 1.0)
    usable = spanned & jnp.isfinite(found.lam).all() & jnp.isfinite(found.U).all()
    sigma, axes, stretch = (
        jnp.sqrt(variance),
        jnp.where(usable, found.U, 0),
        jnp.where(usable, found.lam, 1),
    )
    if low_rank:
        return found._replace(sigma=sigma, U=axes, lam=stretch)
    return jnp.where(usable, axes * stretch @ axes.T, jnp.eye(rank)) * jnp.outer(sigma, sigma)
