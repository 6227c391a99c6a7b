"""Hidden variances, shifts, and blocks that take turns with other kernels, against quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference import Collapsed, Cycle, Independence, Shift, Slice, Whitened
from ppl.inference.kernels import scale_mixture
from ppl.inference.kernels.serial import SerialProposals
from ppl.model.target import Law

Y = np.random.default_rng(0).laplace(0.3, 1.2, 24)
GAP = np.arange(24) == 5


def sample(model, kernel=None, draws=4000, **options):
    return ppl.infer(ppl.Model(model), kernel, draws=draws, seed=0, progress=False, **options)


def assert_distribution(draws, grid, weights):
    mean = np.sum(weights * grid) / weights.sum()
    assert_moments(draws, mean, np.sum(weights * (grid - mean) ** 2) / weights.sum())


def assert_nested(scales, effects, grid, prior, values, joint):
    """Effects are independent given a scale: `joint` has axes of effects, scales and values."""
    weights = prior * joint.sum(2).prod(0)
    assert_distribution(scales, grid, weights)
    for power in (1, 2):
        means = (joint * values**power).sum(2) / joint.sum(2)
        assert_expectation(effects**power, means @ weights / weights.sum())


@pytest.mark.parametrize("distance", [0.0, 0.01, 1.0, 30.0])
def test_hidden_variances_have_their_conditional(distance, x64):
    law = Law(dist.Laplace, 1, {"loc": 1.0, "scale": 2.0}, np.full(50_000, 1 - 2 * distance))
    drawn = jax.jit(scale_mixture._draw_variances)(jax.random.key(0), law)
    if distance:
        assert stats.kstest(1 / drawn, stats.invgauss(1 / distance).cdf).pvalue > 1e-4
    else:
        assert stats.kstest(drawn, stats.chi2(1).cdf).pvalue > 1e-4


def lasso():
    b = ppl.sample("b", dist.Laplace(0.3, ppl.sample("tau", dist.HalfNormal(1))), shape=24)
    ppl.sample("y", dist.Normal(b, 0.5), obs=np.where(GAP, np.nan, Y))


def assert_lasso(fit):
    tau, noise = np.linspace(0.01, 4, 400), np.linspace(-30, 30, 3001)
    b = 0.3 + np.multiply.outer(tau, noise)
    likelihood = np.where(GAP[:, None, None], 1, np.exp(-2 * (Y[:, None, None] - b) ** 2))
    joint = likelihood * np.exp(-abs(noise))
    assert_nested(fit["tau"], fit["b"], tau, stats.halfnorm.pdf(tau), b, joint)


def test_a_laplace_prior_is_sampled_as_a_mixture_of_normals():
    fit = sample(lasso)
    assert repr(fit.plan).startswith("ScaleMixture(Collapsed(Independence('tau')")
    assert_lasso(fit)


@pytest.mark.thorough
def test_variances_from_the_wrong_conditional_fail(monkeypatch):
    draw = scale_mixture._draw_variances
    monkeypatch.setattr(scale_mixture, "_draw_variances", lambda *args: 1.05 * draw(*args))
    with pytest.raises(AssertionError, match="MCSE"):
        assert_lasso(sample(lasso))


def test_a_shift_samples_along_its_line():
    def model():
        tau = ppl.sample("tau", dist.Gamma(3, 2))
        ppl.sample("local", dist.Gamma(2, tau**2), shape=3)

    start = np.array([0.5, 1, 2])
    fit = sample(model, Shift("tau", against="local"), init={"tau": 1.0, "local": start})
    np.testing.assert_allclose(fit["tau"][..., None] * fit["local"] / start, 1, rtol=1e-9)
    tau = np.geomspace(0.01, 30, 2000)
    local = start[:, None] / tau
    along = (local * stats.gamma.pdf(local, 2, scale=tau**-2)).prod(0)
    assert_distribution(fit["tau"], tau, tau * stats.gamma.pdf(tau, 3, scale=0.5) * along)


@pytest.mark.thorough
def test_a_horseshoe_is_centred_paired_and_shifted():
    def model():
        tau = ppl.sample("tau", dist.HalfNormal(1))
        local = ppl.sample("local", dist.HalfCauchy(1), shape=24)
        b = ppl.deterministic("b", tau * local * ppl.sample("z", dist.Normal(), shape=24))
        ppl.sample("y", dist.Normal(b, 0.5), obs=Y)

    fit = sample(model)
    assert all(name in repr(fit.plan) for name in ("Centred(", "Paired(", "Shift("))
    tau, local = np.linspace(0.01, 5, 500), np.geomspace(1e-6, 1e6, 800)
    spread, y = np.multiply.outer(tau, local) ** 2, Y[:, None, None]
    joint = stats.norm.pdf(y, 0, np.sqrt(spread + 0.25)) * local / (1 + local**2)
    weights = stats.halfnorm.pdf(tau) * joint.sum(2).prod(0)
    assert_distribution(fit["tau"], tau, weights)
    kept = spread / (spread + 0.25)
    for power, moment in ((1, kept * y), (2, (kept * y) ** 2 + kept / 4)):
        expected = (joint * moment).sum(2) / joint.sum(2) @ weights / weights.sum()
        assert_expectation(fit["b"] ** power, expected)


def two_scales():
    tau, sigma = (ppl.sample(name, dist.HalfNormal(1)) for name in ("tau", "sigma"))
    a = ppl.sample("a", dist.Normal(0, tau), shape=8)
    ppl.sample("y", dist.Normal(a, sigma), obs=Y.reshape(3, 8) / 2 + Y[:8])


def assert_collapsed_in_turn():
    fit = sample(two_scales, Cycle(Collapsed(Independence("tau"), over="a"), Slice("sigma")))
    y, (tau, sigma) = Y.reshape(3, 8) / 2 + Y[:8], np.mgrid[0.01:6:300j, 0.05:3:300j]
    between = tau**2 + sigma**2 / 3
    squares = np.sum((y - y.mean(0)) ** 2) / sigma**2 + np.sum(y.mean(0) ** 2) / between
    weights = np.exp(-(squares + tau**2 + sigma**2) / 2) / sigma**16 / between**4
    assert_distribution(fit["tau"], tau, weights)
    assert_distribution(fit["sigma"], sigma, weights)
    kept = tau**2 / between
    share, square, spread = (
        np.average(x, weights=weights) for x in (kept, kept**2, kept * sigma**2 / 3)
    )
    assert_expectation(fit["a"], share * y.mean(0))
    assert_expectation(fit["a"] ** 2, square * y.mean(0) ** 2 + spread)


def test_a_collapsed_block_takes_turns_with_a_scale_that_it_reads():
    assert_collapsed_in_turn()


@pytest.mark.thorough
def test_serial_proposals_without_their_density_fail(monkeypatch):
    place = SerialProposals._place
    monkeypatch.setattr(
        SerialProposals, "_place", lambda *args: place(*args)._replace(log_proposal=jnp.zeros(()))
    )
    with pytest.raises(AssertionError, match="MCSE"):
        assert_collapsed_in_turn()


@pytest.mark.thorough
def test_whitening_with_a_gap_and_a_bound_that_reads_the_block():
    counts = np.floor(abs(Y[:8]) * 2)

    def model():
        a = ppl.sample("a", dist.Normal(0, ppl.sample("tau", dist.HalfNormal(1))), shape=8)
        u = ppl.sample("u", dist.Uniform(a[0] - 2, a[0] + 2))
        ppl.deterministic("place", u - a[0])
        ppl.sample("y", dist.Poisson(jnp.exp(a)), obs=np.where(GAP[:8], np.nan, counts))

    fit = sample(model, Whitened(Independence("tau", "u"), over="a"), draws=8000)
    tau, z = np.linspace(0.005, 4, 400), np.linspace(-6, 6, 481)
    a = np.multiply.outer(tau, z)
    likelihood = np.where(GAP[:8, None, None], 1, np.exp(counts[:, None, None] * a - np.exp(a)))
    joint = likelihood * np.exp(-(z**2) / 2)
    assert_nested(fit["tau"], fit["a"], tau, stats.halfnorm.pdf(tau), a, joint)
    assert_moments(fit["place"], 0, 4 / 3)
