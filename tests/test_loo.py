"""`Fit.loo`, against exact leave-one-out densities and against ArviZ."""

import arviz_stats
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import distributions as dist
from ppl.results import loo

RNG = np.random.default_rng(0)
Y = RNG.normal(1, 1, 30)


def mean(y, scale=1.0):
    ppl.sample("y", dist.Normal(ppl.sample("m", dist.Normal(0, 1)), scale), obs=y, dims="row")


def exact_fit(y, scale=1.0):
    precision = 1 + np.isfinite(y).sum() / scale**2
    m = np.random.default_rng(1).normal(
        np.nansum(y) / scale**2 / precision, precision**-0.5, (4, 2000)
    )
    model = ppl.Model(mean, y, scale, coords={"row": [f"r{k}" for k in range(len(y))]})
    return ppl.Fit({"m": m}, model=model)


def test_loo_matches_the_exact_answer_and_arviz(monkeypatch):
    monkeypatch.setattr(loo, "BLOCK_BYTES", 8 * 8000 * 7)
    fit = exact_fit(Y)
    found, n = fit.loo(), len(Y)
    exact = stats.norm((Y.sum() - Y) / n, np.sqrt(1 + 1 / n)).logpdf(Y)
    # The log of a mean of 8,000 weights, each with this relative error.
    error = np.sqrt(((Y - Y.mean()) ** 2 + 1 / n) / n / 8000)
    assert np.all(abs(found.elpd_i.values - exact) < 4.5 * error)
    theirs = arviz_stats.loo(fit.to_arviz(log_likelihood=True), pointwise=True)
    for name in ("elpd", "se", "p", "elpd_i", "pareto_k", "good_k", "n_samples"):
        np.testing.assert_allclose(found[name], theirs[name], atol=1e-9)
    assert str(found) == str(theirs)
    ranking = arviz_stats.compare({"wide": exact_fit(Y, 5.0).loo(), "right": found})
    assert list(ranking.index) == ["right", "wide"]


def test_missing_entries_are_not_scored():
    holed = exact_fit(np.insert(Y, [0, 5], np.nan)).loo()
    np.testing.assert_allclose(holed.elpd_i, exact_fit(Y).loo().elpd_i)
    assert list(holed.elpd_i.observation.values[[0, 5]]) == ["r1", "r7"]


def pointwise(model, **values):
    """The log likelihood of `y` at one draw."""
    fit = ppl.Fit({k: np.asarray(x)[None, None] for k, x in values.items()}, model=model)
    return fit.to_arviz(log_likelihood=True).log_likelihood["y"].values[0, 0]


def test_a_mixtures_labels_are_summed_out_and_need_not_be_kept():
    def model(y):
        mu = ppl.sample("mu", dist.Normal(), shape=3)
        z = ppl.sample("z", dist.Categorical([0.2, 0.3, 0.5]), shape=len(y))
        wide = ppl.sample("wide", dist.Bernoulli(0.1), shape=len(y))
        ppl.sample("y", dist.Normal(mu[z], 1 + 4 * wide), obs=y)

    mu, weights = np.array([-1.0, 0.0, 3.0]), np.outer([0.9, 0.1], [0.2, 0.3, 0.5])
    exact = np.log((weights * stats.norm(mu, [[1], [5]]).pdf(Y[:, None, None])).sum((1, 2)))
    np.testing.assert_allclose(pointwise(ppl.Model(model, Y), mu=mu), exact)


def test_a_latent_that_several_observations_share_and_that_can_rule_them_out():
    def model(y):
        p = ppl.sample("p", dist.Beta(1, 1))
        z = ppl.sample("z", dist.Bernoulli(0.6), shape=(len(y), 1))
        ppl.sample("y", dist.Bernoulli(z * p), obs=y)

    def chance(row):
        return 0.6 * np.prod(np.where(row, 0.3, 0.7)) + 0.4 * (not np.any(row))

    y = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0]])
    exact = [[chance(row) / chance(np.delete(row, k)) for k in range(3)] for row in y]
    np.testing.assert_allclose(pointwise(ppl.Model(model, y), p=0.3), np.log(exact))


def test_a_hidden_state_is_summed_out_given_its_neighbours():
    start, moves = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.4, 0.6]])

    def model(y):
        z = ppl.sample("z", dist.MarkovChain(start, moves), shape=len(y))
        ppl.sample("y", dist.Normal(jnp.array([0.0, 2.0])[z]), obs=y)

    z, y = np.array([0, 1, 1, 0]), Y[:4]
    weights = np.vstack([start, moves[z[:-1]]]) * np.vstack([moves.T[z[1:]], np.ones(2)])
    exact = special.logsumexp(
        stats.norm([0, 2]).logpdf(y[:, None]), 1, weights / weights.sum(1)[:, None]
    )
    np.testing.assert_allclose(pointwise(ppl.Model(model, y), z=z), exact)


def test_several_sites_and_one_whose_likelihood_is_constant():
    def model():
        mean(Y)
        ppl.sample("coin", dist.Bernoulli(0.25), obs=[1, 0])

    fit = ppl.Fit(exact_fit(Y).draws, model=ppl.Model(model))
    assert fit.loo("coin").elpd == pytest.approx(np.log(0.25 * 0.75))
    assert fit.loo().elpd == pytest.approx(fit.loo("y").elpd + np.log(0.25 * 0.75))
    with pytest.raises(ppl.ModelError, match="no observed site `m`"):
        fit.loo("m")


def test_an_observation_that_dominates_its_latent_is_warned_of():
    def model():
        ppl.sample("y", dist.Normal(ppl.sample("m", dist.Normal(0, 100), shape=30)), obs=Y)

    fit = ppl.Fit({"m": RNG.normal(Y, 1, (4, 1000, 30))}, model=ppl.Model(model))
    with pytest.warns(UserWarning, match=r"unreliable for \d+ of 30 observations"):
        assert fit.loo().warning


def test_an_outlier_whose_weights_underflow_is_warned_of():
    def model():
        m = ppl.sample("m", dist.Normal())
        ppl.sample("y", dist.Normal(m * np.array([0.01, 0.01, 1e4])), obs=[0, 0, 1e5])

    with pytest.warns(UserWarning, match="unreliable for 1 of 3"):
        ppl.Fit({"m": RNG.normal(size=(4, 1000))}, model=ppl.Model(model)).loo()


@pytest.mark.parametrize(
    ("y", "message"), [([1.0, 2.0], "there is 1"), ([[1, np.nan], [1, 2]], "partly missing")]
)
def test_vectors_that_cannot_be_left_out(y, message):
    def model():
        m = ppl.sample("m", dist.Normal())
        ppl.sample("y", dist.MultivariateNormal(m, np.eye(2)), obs=y)

    with pytest.raises(ppl.ModelError, match=message):
        ppl.Fit({"m": RNG.normal(size=(2, 50))}, model=ppl.Model(model)).loo()
