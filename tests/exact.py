"""Exact answers, and comparisons with tolerances from Monte Carlo error."""

import jax
import numpy as np
from arviz_stats.base import array_stats
from jax.flatten_util import ravel_pytree

Z = 4.5
"""A correct sampler fails one comparison in 150,000."""


def assert_expectation(draws, expected):
    """Each element of `(chains, draws, ...)` has the expected mean, within Monte Carlo error."""
    expected = np.broadcast_to(expected, draws.shape[2:])
    for index in np.ndindex(expected.shape):
        x = draws[:, :, *index].astype(float)
        assert array_stats.ess(x, method="mean") > 200, "too few effective draws to tell"
        error = (x.mean() - expected[index]) / array_stats.mcse(x)
        assert abs(error) < Z, f"mean {x.mean():.6g} is {error:.1f} MCSE from {expected[index]:.6g}"


def assert_moments(draws, mean, variance):
    assert_expectation(draws - mean, 0.0)
    assert_expectation((draws - mean) ** 2, variance)


def dense_normal(model, block, values):
    """Mean, covariance and log normaliser of a normal block, from the log joint's Hessian."""
    with jax.enable_x64(True):
        flat, unravel = ravel_pytree([np.asarray(values[name], float) for name in block])

        def log_joint(x):
            return model.log_joint(values | dict(zip(block, unravel(x), strict=True)))

        def expand(x):  # In forward mode, which a masked NaN does not spoil.
            return log_joint(x), jax.jacfwd(log_joint)(x), jax.jacfwd(jax.jacfwd(log_joint))(x)

        value, slope, hessian = map(np.asarray, jax.jit(expand)(flat))
    covariance = np.linalg.inv(-hessian)
    step = covariance @ slope
    log_volume = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    return np.asarray(flat) + step, covariance, value + slope @ step / 2 + log_volume


def quadrature(log_density, grid):
    """Normalised weights on an even grid."""
    values = np.array([log_density(x) for x in grid])
    weights = np.exp(values - values.max())
    return weights / weights.sum()
