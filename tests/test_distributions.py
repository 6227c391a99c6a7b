"""Every family against SciPy, through one harness."""

import jax
import numpy as np
import pytest
from exact import assert_moments
from scipy import stats

from ppl import distributions as dist
from ppl.distributions import supports

pytestmark = pytest.mark.usefixtures("x64")

S = np.array([0.5, 2.0])
COV = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 0.5]])
LOC = np.array([1.0, -2.0, 0.0])
LAGS = np.linalg.inv(np.eye(4) - 0.5 * np.eye(4, k=-1) + 0.3 * np.eye(4, k=-2))
STEPS = np.tril(np.ones((4, 4)))

SCALAR = {
    "Normal": (dist.Normal(1, S), stats.norm(1, S)),
    "StudentT": (dist.StudentT(9, 1, S), stats.t(9, 1, S)),
    "Cauchy": (dist.Cauchy(1, S), stats.cauchy(1, S)),
    "Laplace": (dist.Laplace(1, S), stats.laplace(1, S)),
    "LogNormal": (dist.LogNormal(1, S / 4), stats.lognorm(S / 4, scale=np.e)),
    "HalfNormal": (dist.HalfNormal(S), stats.halfnorm(scale=S)),
    "HalfCauchy": (dist.HalfCauchy(S), stats.halfcauchy(scale=S)),
    "Gamma": (dist.Gamma(3, S), stats.gamma(3, scale=1 / S)),
    "Exponential": (dist.Exponential(S), stats.expon(scale=1 / S)),
    "InverseGamma": (dist.InverseGamma(7, S), stats.invgamma(7, scale=S)),
    "Uniform": (dist.Uniform(-1, S), stats.uniform(-1, S + 1)),
    "Beta": (dist.Beta(3, S), stats.beta(3, S)),
    "Bernoulli": (dist.Bernoulli(S / 3), stats.bernoulli(S / 3)),
    "Binomial": (dist.Binomial(7, logits=S), stats.binom(7, 1 / (1 + np.exp(-S)))),
    "Poisson": (dist.Poisson(S), stats.poisson(S)),
    "DiscreteUniform": (dist.DiscreteUniform(-1, 4 * S), stats.randint(-1, 4 * S + 1)),
    "Categorical": (
        dist.Categorical(stats.binom(3, S[:, None] / 3).pmf(np.arange(4)), low=-1),
        stats.binom(3, S / 3, loc=-1),
    ),
}
CENTRING = np.eye(4) - 1 / 4
VECTOR = {
    "covariance": (dist.MultivariateNormal(LOC, COV), LOC, COV),
    "precision": (dist.MultivariateNormal(LOC, precision_matrix=np.linalg.inv(COV)), LOC, COV),
    "scale_tril": (dist.MultivariateNormal(LOC, scale_tril=np.linalg.cholesky(COV)), LOC, COV),
    "LinearNormal": (dist.LinearNormal(LOC, np.linalg.cholesky(COV)), LOC, COV),
    "GaussianRandomWalk": (dist.GaussianRandomWalk(2, 4), np.zeros(4), 4 * STEPS @ STEPS.T),
    "AR": (dist.AR([0.5, -0.3], 2, 4), np.zeros(4), 4 * LAGS @ LAGS.T),
    "ZeroSumNormal": (dist.ZeroSumNormal(2, 4), np.zeros(4), 4 * CENTRING),
}


@pytest.mark.parametrize("name", SCALAR)
def test_scalar_family(name):
    ours, theirs = SCALAR[name]
    discrete = ours.support.discrete
    points = np.array([-3, -1, -0.25, 0.25, 0.9, 2, 2.5, 7, 8, 40] + [0, 1] * discrete)[:, None]
    expected = theirs.logpmf(points) if discrete else theirs.logpdf(points)
    np.testing.assert_allclose(jax.jit(ours.log_prob)(points), expected, rtol=1e-7)
    np.testing.assert_allclose([ours.mean, ours.variance], theirs.stats(), rtol=1e-10)
    draws = np.asarray(ours.sample(jax.random.key(0), (20_000,)))
    assert draws.shape == (20_000, 2)
    if discrete:
        assert_moments(draws[None], *theirs.stats())
    else:
        assert stats.kstest(theirs.cdf(draws).ravel(), "uniform").pvalue > 1e-4


def test_half_student_t():
    ours, whole = dist.HalfStudentT(9, 2), stats.t(9, scale=2)
    mean = 2 * whole.expect(lambda x: x, lb=0)
    assert ours.log_prob(1.5) == pytest.approx(np.log(2 * whole.pdf(1.5)))
    assert (ours.mean, ours.variance) == pytest.approx((mean, whole.var() - mean**2))
    assert_moments(np.asarray(ours.sample(jax.random.key(0), (1, 20_000))), mean, ours.variance)


@pytest.mark.parametrize("name", VECTOR)
def test_vector_family(name):
    ours, mean, covariance = VECTOR[name]
    draws = np.asarray(ours.sample(jax.random.key(0), (20_000,)))
    theirs = stats.multivariate_normal(mean, covariance, allow_singular=True)
    np.testing.assert_allclose(jax.jit(ours.log_prob)(draws[:5]), theirs.logpdf(draws[:5]))
    np.testing.assert_allclose([ours.mean, ours.variance], [mean, np.diag(covariance)])
    mix = np.random.default_rng(0).normal(size=(len(mean), 6))
    assert_moments((draws @ mix)[None], mean @ mix, np.diag(mix.T @ covariance @ mix))


def test_degenerate_counts_are_exact():
    np.testing.assert_array_equal(dist.Poisson(0).log_prob([0, 1]), [0, -np.inf])
    np.testing.assert_array_equal(dist.Bernoulli(0).log_prob([0, 1]), [0, -np.inf])
    assert dist.Bernoulli(1.5).log_prob(1) == -np.inf


def test_flat_families():
    np.testing.assert_array_equal(dist.Flat().log_prob([-5, 5]), [0, 0])
    np.testing.assert_array_equal(dist.HalfFlat().log_prob([-5, 5]), [-np.inf, 0])


@pytest.mark.parametrize(
    "support",
    [supports.real, supports.GreaterThan(2.0), supports.Interval(-1.0, 3.0), supports.ZeroSum(2)],
)
def test_bijections_invert_and_give_their_jacobian(support):
    free = np.random.default_rng(0).normal(size=(2, 3))
    value, log_jacobian = support.constrain(free)
    jacobian = jax.jacobian(lambda u: support.constrain(u)[0])(free).reshape(-1, free.size)
    assert np.all(support.contains(value))
    np.testing.assert_allclose(support.unconstrain(value), free)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian.T @ jacobian)[1] / 2, abs=1e-12)
