"""Awkward data under likelihoods that are not normal, at default settings.

Each design has a row for each unknown, so the predictors are independent and exactly known. With 3
unknowns the plan is a learnt proposal, and with 24 it is `Whitened`.
"""

import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import special, stats

import ppl
from ppl import distributions as dist

SIZES = pytest.mark.parametrize("size", [3, 24])
pytestmark = pytest.mark.thorough


def fit(function, *data):
    return ppl.infer(ppl.Model(function, *data), seed=0, progress=False)


def rotation(size):
    return stats.ortho_group.rvs(size, random_state=0)


def regression(design, prior, likelihood, y):
    eta = design @ ppl.sample("beta", prior, shape=design.shape[1])
    ppl.sample("y", likelihood(ppl.deterministic("eta", eta)), obs=y)


def poisson(eta):
    return dist.Poisson(jnp.exp(eta))


def logistic(eta):
    return dist.Bernoulli(logits=eta)


def assert_log_gamma(eta, counts):
    """Under a flat prior on its log, a Poisson rate is Gamma(count, 1)."""
    assert_moments(eta, special.digamma(counts), special.polygamma(1, counts))


@SIZES
def test_outcomes_near_1e9_with_unit_noise(size):
    y = 1e9 + np.arange(size)
    draws = fit(regression, rotation(size), dist.Flat(), lambda eta: dist.Logistic(eta, 1), y)
    assert_moments(draws["eta"], y, np.pi**2 / 3)


@SIZES
def test_counts_near_1e9(size):
    y = 1e9 + 1e7 * np.arange(size)
    assert_log_gamma(fit(regression, rotation(size), dist.Flat(), poisson, y)["eta"], y)


@SIZES
def test_columns_1e8_apart(size):
    design, y = rotation(size) * np.logspace(-2, 6, size), 5 + np.arange(size)
    assert_log_gamma(fit(regression, design, dist.Flat(), poisson, y)["eta"], y)


def collinear(size):
    return rotation(size)[:, [0, *range(size)]]


@SIZES
def test_collinear_columns_under_a_vague_proper_prior(size):
    y = 5 + np.arange(size)
    draws = fit(regression, collinear(size), dist.Normal(0, 1000), poisson, y)
    assert_log_gamma(draws["eta"], y)
    assert_moments(draws["beta"][..., 0] - draws["beta"][..., 1], 0, 2e6)


@SIZES
def test_collinear_columns_under_a_flat_prior(size):
    with pytest.raises(ppl.ModelError, match="improper"):
        fit(regression, collinear(size), dist.Flat(), poisson, 5 + np.arange(size))


@SIZES
def test_separated_outcomes_under_a_proper_prior(size):
    draws = fit(regression, rotation(size), dist.Normal(0, 10), logistic, np.ones(size))
    eta = np.linspace(-80, 80, 8001)
    weights = special.softmax(special.log_expit(eta) - eta**2 / 200)
    assert_moments(draws["eta"], weights @ eta, weights @ eta**2 - (weights @ eta) ** 2)


@SIZES
def test_separated_outcomes_under_a_flat_prior(size):
    with pytest.warns(ppl.ConvergenceWarning, match="improper"):
        fit(regression, rotation(size), dist.Flat(), logistic, np.ones(size))


GROUPS = 12
LIKELIHOODS = {
    "normal": (dist.Normal, stats.norm.logpdf),
    "poisson": (poisson, lambda y, eta: stats.poisson.logpmf(y, np.exp(eta))),
}
HALF_NORMAL = dist.HalfNormal(1), stats.halfnorm()
SPARSE = {
    "empty groups": (HALF_NORMAL, [0, 0, 3, 3, 7], [3, 4, 0, 0, 1]),
    "one observation": (HALF_NORMAL, [3], [4]),
    "none": (HALF_NORMAL, [], []),
    "a scale piled up at zero": ((dist.Gamma(0.2, 1), stats.gamma(0.2)), range(12), [1, 0] * 6),
}


@pytest.mark.parametrize("family", LIKELIHOODS)
@pytest.mark.parametrize("case", SPARSE)
def test_groups_that_the_data_say_little_of(case, family):
    (prior, exact), group, y = SPARSE[case]
    (likelihood, log_density), group, y = LIKELIHOODS[family], np.array(group, int), np.array(y)

    def model():
        a = ppl.sample("a", dist.Normal(0, ppl.sample("tau", prior)), shape=GROUPS)
        ppl.sample("y", likelihood(a[group]), obs=y)

    tau, z = np.exp(np.arange(-100, 2.5, 0.1) + 0.05), np.linspace(-6, 6, 241)
    logs = np.zeros((GROUPS, len(tau), len(z))) - z**2 / 2
    np.add.at(logs, group, log_density(y[:, None, None], np.outer(tau, z)))
    weights = special.softmax(exact.logpdf(tau) + np.log(tau) + special.logsumexp(logs, 2).sum(0))
    draws = fit(model)
    assert_expectation(np.log(draws["tau"]), weights @ np.log(tau))
    assert_expectation(draws["tau"] < np.exp(-2), weights @ (tau < np.exp(-2)))
    for power in (1, 2):
        standard = (draws["a"] / draws["tau"][..., None]) ** power
        assert_expectation(standard, special.softmax(logs, 2) @ z**power @ weights)
