"""Leave-one-out cross-validation by ArviZ's Pareto smoothing, a block of observations at a time."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from ppl.arrays import Array, Floats, Values
from ppl.errors import ModelError, plural
from ppl.model.batches import Batched, batch_size
from ppl.model.graph import Point, Var
from ppl.results.draws import Draws
from ppl.results.prediction import stored

BLOCK_BYTES = 128 * 2**20
LEAST_DRAWS = 25  # Fewer leave no tail to fit.
ELEMENTS_FOR_EFFICIENCY = 100


class Likelihood(NamedTuple):
    """The log density of each observed event of a site, as a function of the latents."""

    site: str
    log_densities: Var
    """Flat, and without the missing events."""
    seen: np.ndarray
    """Which of the site's events are observed."""


def blocks(fit: Draws, likelihood: Likelihood) -> Iterator[Floats]:
    """The log densities as `(draws, events)`, with the chains end to end."""
    var, count = likelihood.log_densities, int(np.prod(fit.shape))
    values = stored(fit, sorted(var.reads), f"The likelihood of `{likelihood.site}`")
    passes = -(-var.size // max(BLOCK_BYTES // (8 * count), 1))
    width = -(-var.size // max(passes, 1))

    def once(values: Values, start: Array) -> Array:
        # XLA moves the slice back through elementwise work, so a pass computes little else.
        return jax.lax.dynamic_slice_in_dim(jnp.asarray(Point(values)[var]), start, width)

    run = Batched(once, batch_size([var]))
    for start in range(0, var.size, max(width, 1)):
        first = min(start, var.size - width)
        with jax.enable_x64(True):
            block = run(count, values, np.int64(first))
        yield block[:, start - first :]


def whole(fit: Draws, likelihood: Likelihood) -> Floats:
    """All the blocks, side by side."""
    result, end = np.empty((int(np.prod(fit.shape)), likelihood.log_densities.size)), 0
    for block in blocks(fit, likelihood):
        result[:, end : end + block.shape[1]] = block
        end += block.shape[1]
    return result


def psis_loo(fit: Draws, likelihoods: Sequence[Likelihood], coords: dict[str, Any]) -> Any:
    """An ArviZ `ELPDData`. `coords` labels the observations, in their one dimension."""
    import xarray as xr
    from arviz_stats import utils
    from arviz_stats.base import array_stats

    count, size = int(np.prod(fit.shape)), sum(x.log_densities.size for x in likelihoods)
    if count < LEAST_DRAWS:
        raise ModelError(f"LOO needs at least {LEAST_DRAWS} draws, and the fit has {count}.")
    if size < 2:
        raise ModelError(
            f"LOO leaves out one event at a time, and there {'is 1' if size else 'are none'}. A "
            "path or a multivariate normal vector counts as one."
        )
    efficiency = _efficiency(fit)
    figures = [
        _leave_out(np.ascontiguousarray(block[:, start : start + 64].T), efficiency, part.site)
        for part in likelihoods
        for block in blocks(fit, part)
        for start in range(0, block.shape[1], 64)
    ]
    elpd, fitted, shapes = np.hstack(figures)
    total, error, parameters, _ = array_stats.loo_summary(elpd, fitted - elpd)
    limit = min(1 - 1 / np.log10(count), 0.7)
    if doubtful := int(np.sum(shapes > limit)):
        warnings.warn(
            f"LOO is unreliable for {doubtful:,} of {plural(size, 'observation')}, whose Pareto k "
            f"is above {limit:.2f} (see `.pareto_k`). Leaving one of those out changes the "
            "posterior too much: it is an outlier, or has a latent to itself.",
            stacklevel=3,
        )
    # Before version 1, ArviZ has one class for every kind of estimate.
    result = getattr(utils, "ELPDDataLOO", partial(utils.ELPDData, "loo"))
    return result(
        elpd=float(total),
        se=float(error),
        p=float(parameters),
        n_samples=count,
        n_data_points=size,
        scale="log",
        warning=bool(doubtful),
        good_k=limit,
        elpd_i=xr.DataArray(elpd, coords, list(coords)),
        pareto_k=xr.DataArray(shapes, coords, list(coords)),
    )


def _leave_out(logs: Floats, efficiency: float, site: str) -> Floats:
    """For each row of log densities: its log mean left out and left in, and its Pareto k."""
    from arviz_stats.base import array_stats

    if not np.isfinite(logs).all():
        raise ModelError(f"The log likelihood of `{site}` is not finite at every draw.")
    weights, shapes = np.empty_like(logs), np.empty(len(logs))
    for row, x in enumerate(logs):
        try:
            with np.errstate(all="ignore"):
                weights[row], shapes[row] = array_stats.psislw(x, efficiency)
        except ValueError:
            weights[row], shapes[row] = scipy.special.log_softmax(-x), np.nan
    # ArviZ finds no tail where its weights underflow, and where the largest are all equal.
    spread = np.ptp(np.quantile(logs, [0, 0.1], axis=1), axis=0)
    lone = spread > np.where(np.isnan(shapes), np.log(logs.shape[1]), 700)
    shapes = np.where(lone, np.inf, np.where(np.isnan(shapes), -np.inf, shapes))
    return np.array([_log_sum(weights + logs), _log_sum(logs) - np.log(logs.shape[1]), shapes])


def _log_sum(x: Floats) -> Floats:
    peaks = x.max(1)
    return peaks + np.log(np.exp(x - peaks[:, None]).sum(1))


def _efficiency(fit: Draws) -> float:
    """Effective draws for each draw, averaged over elements. It sets the length of the tails."""
    from arviz_stats.base import array_stats

    columns = [fit.elements(name) for name in fit]
    step = sum(x.shape[2] for x in columns) // ELEMENTS_FOR_EFFICIENCY + 1
    with np.errstate(all="ignore"):
        sizes = [array_stats.ess(x[..., ::step], 0, 1, method="mean") for x in columns if x.size]
    known = [size for size in np.hstack([[], *sizes]) if np.isfinite(size)]
    return float(np.mean(known) / np.prod(fit.shape)) if known else 1.0
