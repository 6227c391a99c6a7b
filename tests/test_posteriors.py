"""Default fits against posteriors known by algebra or quadrature."""

import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments, quadrature
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference import Cycle, Gibbs, RandomWalk


def fit(model, kernel=None, **options):
    return ppl.infer(model, kernel, **{"draws": 4000, "seed": 0, "progress": False} | options)


def first_row():
    b = ppl.sample("x", dist.Normal(0, 1))
    ppl.sample("y", dist.Normal(np.array([0, 1, -1]) + np.array([1, 2, 3]) * b, 1), obs=[1, 4, 5])


def two_routes():
    m = ppl.sample("x", dist.Normal(0, 1))
    u, v = ppl.deterministic("u", m), ppl.deterministic("v", 2 * m)
    ppl.sample("y", dist.Normal(u + v, 1), obs=3)


def slice_seen():
    covariance = 0.5 ** np.abs(np.subtract.outer(range(3), range(3)))
    m = ppl.sample("x", dist.MultivariateNormal(np.zeros(3), covariance))
    ppl.sample("y", dist.MultivariateNormal(m[1:], np.eye(2)), obs=[1, 2])


def correlated_prior():
    x = ppl.sample("x", dist.MultivariateNormal([0, 4], precision_matrix=[[2, -1], [-1, 2]]))
    ppl.sample("y", dist.Normal(x, 1), obs=[1, 1])


def vague_start():
    first = ppl.sample("first", dist.Normal(0, 1e4))
    walk = ppl.sample("walk", dist.GaussianRandomWalk(1), shape=2)
    x = ppl.deterministic("x", first + jnp.concatenate([jnp.zeros(1), walk]))
    ppl.sample("y", dist.Normal(x[::2], 1), obs=[0, 4])


@pytest.mark.parametrize(
    ("function", "mean", "variance"),
    [
        (first_row, 5 / 3, 1 / 15),
        (two_routes, 0.9, 0.1),
        (slice_seen, np.array([11, 22, 32]) / 30, np.array([13, 7, 7]) / 15),
        (correlated_prior, np.array([0, 3]), np.array([3, 3]) / 8),
        (vague_start, np.array([1, 2, 3]), np.array([0.75, 1, 0.75])),
    ],
)
def test_small_models_that_have_fooled_other_libraries(function, mean, variance):
    model = ppl.Model(function)
    draws = fit(model)
    assert isinstance(draws.plan, Gibbs)
    assert_moments(draws["x"], mean, variance)
    if function is not vague_start:
        conditional = model.conditional("x", {})
        np.testing.assert_allclose(
            [conditional.mean, conditional.variance], [mean, variance], atol=1e-12
        )
    if function is correlated_prior:
        np.testing.assert_allclose(conditional.covariance_matrix, np.array([[3, 1], [1, 3]]) / 8)


EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def schools(centred, prior):
    mu = ppl.sample("mu", dist.Normal(0, 5))
    tau = ppl.sample("tau", prior)
    if centred:
        theta = ppl.sample("theta", dist.Normal(mu, tau), shape=8)
    else:
        theta = ppl.deterministic("theta", mu + tau * ppl.sample("z", dist.Normal(), shape=8))
    ppl.sample("y", dist.Normal(theta, ERRORS), obs=EFFECTS)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(
    ("prior", "exact"),
    [
        (dist.HalfCauchy(5), stats.halfcauchy(scale=5)),
        (dist.Gamma(0.2, 0.1), stats.gamma(0.2, scale=10)),
    ],
    ids=["half-Cauchy", "piled up at zero"],
)
def test_eight_schools(centred, prior, exact):
    def log_density(tau):
        marginal = stats.multivariate_normal(np.zeros(8), 25 + np.diag(tau**2 + ERRORS**2))
        return marginal.logpdf(EFFECTS) + exact.logpdf(tau) + np.log(tau)

    taus = np.exp(np.arange(-100, 6, 0.1) + 0.05)
    weights = quadrature(log_density, taus)
    priors = 25 + taus[:, None, None] ** 2 * np.eye(8)
    means = priors @ np.linalg.solve(priors + np.diag(ERRORS**2), EFFECTS[:, None])
    draws = fit(ppl.Model(schools, centred, prior), draws=25_000)
    assert repr(draws.plan).startswith("Collapsed(Independence('tau')")
    assert_expectation(draws["tau"], weights @ taus)
    assert_expectation(np.log(draws["tau"]), weights @ np.log(taus))
    assert_expectation(draws["tau"] < np.exp(-4), weights @ (taus < np.exp(-4)))
    assert_expectation(draws["theta"], weights @ means[..., 0])


def regression(design, y, prior):
    beta = ppl.sample("beta", prior, shape=design.shape[1])
    sigma = ppl.sample("sigma", dist.HalfFlat())
    ppl.sample("y", dist.Normal(design @ beta, sigma), obs=y)


rng = np.random.default_rng(0)
N = 1000
PLAIN = np.column_stack([np.ones(N), rng.normal(size=(N, 2))])
YEARS = rng.uniform(-5, 5, N)
NOISE = rng.normal(size=N)
# Each design is `easy @ change`, where `easy` is well conditioned and the answer is known.
HARD = {
    "outcomes near 1e9": (PLAIN, np.eye(3), [1e9, 1, 2], 1),
    "noise of 1e-7": (PLAIN, np.eye(3), [1, 1, 2], 1e-7),
    "noise of 1e9": (PLAIN, np.eye(3), [1, 1, 2], 1e9),
    "columns 1e8 apart": (PLAIN, np.diag([1, 1e8, 1e-4]), [1, 1, 2], 1),
    "year and its square": (
        np.vander(YEARS, 3, increasing=True),
        np.array([[1, 2000, 2000**2], [0, 1, 4000], [0, 0, 1]]),
        [1, 1, 2],
        1,
    ),
}


def assert_least_squares(draws, easy, change, y):
    """Under flat priors, the coefficients are Student-t and the variance is inverse gamma."""
    solution = np.linalg.lstsq(easy, y - y.mean())[0]
    variance = np.sum((y - y.mean() - easy @ solution) ** 2) / (N - easy.shape[1] - 3)
    errors = draws["beta"] @ change.T - solution - y.mean() * np.eye(len(solution))[0]
    assert_moments(errors @ np.linalg.cholesky(easy.T @ easy / variance), 0, 1)
    assert_expectation(draws["sigma"] ** 2 / variance, 1)


@pytest.mark.parametrize("name", HARD)
def test_hard_numerics(name):
    easy, change, truth, scale = HARD[name]
    y = easy @ truth + scale * NOISE
    draws = fit(ppl.Model(regression, easy @ change, y, dist.Flat()))
    assert repr(draws.plan).startswith("Collapsed(Independence")
    assert_least_squares(draws, easy, change, y)


@pytest.mark.parametrize(
    ("prior", "kernel"),
    [(dist.Flat(), Cycle(Gibbs("beta"), RandomWalk("sigma"))), (dist.Cauchy(0, 1e9), None)],
    ids=["Gibbs", "NUTS"],
)
def test_general_kernels_on_sufficient_statistics(prior, kernel):
    y = PLAIN @ [1e4, 1, 2] + NOISE
    assert_least_squares(fit(ppl.Model(regression, PLAIN, y, prior), kernel), PLAIN, np.eye(3), y)


def test_collinear_columns_under_a_vague_proper_prior():
    y = PLAIN @ [1, 1, 2] + NOISE
    design = np.column_stack([PLAIN, PLAIN[:, 2]])
    draws = fit(ppl.Model(regression, design, y, dist.Normal(0, 1e6)))
    beta = draws["beta"]
    assert_moments(beta[..., 2] - beta[..., 3], 0, 2e12)
    merged = {"beta": beta[..., :3] + beta[..., 3:] * [0, 0, 1], "sigma": draws["sigma"]}
    assert_least_squares(merged, PLAIN, np.eye(3), y)


def test_a_model_with_no_normal_block():
    def model():
        p = ppl.sample("p", dist.Beta(1, 1))
        ppl.sample("y", dist.Binomial(10, p / 2), obs=4)

    assert_moments(fit(ppl.Model(model))["p"], 0.70379, 0.03475)


def test_a_funnel_with_no_data():
    def model():
        v = ppl.sample("v", dist.Normal(0, 3))
        ppl.sample("x", dist.Normal(0, jnp.exp(v / 2)), shape=9)

    draws = fit(ppl.Model(model))
    assert_moments(draws["v"], 0, 9)
    assert_moments(draws["x"] / np.exp(draws["v"][..., None] / 2), 0, 1)


def test_a_start_is_found_in_a_narrow_distant_region():
    def model():
        top = ppl.sample("top", dist.Exponential(0.01))
        ppl.sample("y", dist.Uniform(0, top), obs=[500.0] * 40)

    grid = np.arange(500.01, 900, 0.02)
    weights = quadrature(lambda top: -0.01 * top - 40 * np.log(top), grid)
    draws = fit(ppl.Model(model), RandomWalk("top"))
    assert_expectation(draws["top"], weights @ grid)


def test_rows_are_read_where_sufficient_statistics_lose_their_digits():
    def model():
        c = ppl.sample("c", dist.Normal(np.log(1e6), 1))
        ppl.sample("y", dist.Normal(ppl.deterministic("mean", jnp.exp(c)), 1), obs=1e6 + NOISE)

    for seed in range(3):  # Some of these strand a chain far below the peak at first.
        assert_moments(fit(ppl.Model(model), seed=seed)["mean"] - 1e6, NOISE.mean(), 1 / N)


def test_empty_sites_and_empty_groups():
    def model():
        ppl.sample("nothing", dist.HalfNormal(), shape=0)
        a = ppl.sample("a", dist.Normal(0, 1), shape=2)
        ppl.sample("none", dist.Normal(a[:0], 1), obs=[])
        ppl.sample("y", dist.Normal(a[0], 1), obs=1.0)

    assert_moments(fit(ppl.Model(model))["a"], np.array([0.5, 0]), np.array([0.5, 1]))
