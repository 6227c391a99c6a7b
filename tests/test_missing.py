"""Missing, censored and truncated observations."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from exact import assert_expectation, assert_moments
from scipy import special, stats

import ppl
from ppl import distributions as dist

NAN = np.nan


def fit(model, **options):
    return ppl.infer(model, **{"draws": 4000, "seed": 0, "progress": False} | options)


def mean(y, computed=False):
    y = ppl.sample(
        "y", dist.Normal(ppl.sample("m", dist.Normal(0, 1)), 1), obs=jnp.abs(y) if computed else y
    )
    ppl.deterministic("total", y.sum())


@pytest.mark.parametrize(
    "data",
    [
        ([1, NAN, 2],),
        ([1, None, 2],),
        (np.ma.masked_equal([1, -999, 2], -999),),
        (pd.array([1, None, 2], "Int64"),),
        ([1, NAN, 2], True),
    ],
)
def test_a_missing_observation_is_imputed(data):
    model = ppl.Model(mean, *data)
    draws = fit(model)
    assert repr(draws.plan) == "Gibbs('m')"
    assert np.all(draws["y"][..., [0, 2]] == [1, 2])
    np.testing.assert_allclose(draws["total"], draws["y"].sum(-1))
    assert_moments(draws["m"], 1, 1 / 3)
    assert_moments(draws["y"][..., 1], 1, 4 / 3)
    assert list(draws.summary().index) == ["m", "y[1]", "total"]


def test_covariates_may_be_missing_where_the_outcome_is(x64):
    def model(x, trials, y):
        b = ppl.sample("b", dist.Normal(0, 1), shape=2)
        ppl.sample("y", dist.Binomial(trials, logits=np.column_stack([x, x**2]) @ b), obs=y)

    x, trials, y = np.array([[1, NAN, 2, 0.5, 1], [5, 5, 7, 4, NAN], [2, NAN, 6, NAN, NAN]])
    holed, clean = (
        ppl.Model(model, x, trials, y),
        ppl.Model(model, x[[0, 2]], trials[[0, 2]], y[[0, 2]]),
    )
    found, expected = (
        jax.jit(jax.value_and_grad(m.log_joint))({"b": np.ones(2)}) for m in (holed, clean)
    )
    jax.tree.map(np.testing.assert_allclose, found, expected)
    imputed = fit(holed)["y"]
    assert np.isnan(imputed[..., [1, 4]]).all()
    assert set(np.unique(imputed[..., 3])) == {0, 1, 2, 3, 4}
    with pytest.raises(ppl.ModelError, match=r"`x`.* hold NaN"):
        fit(holed.with_data(y=[2, 1, 6, NAN, NAN]))


def test_a_partly_observed_normal_vector_stays_in_the_block():
    covariance, y = (
        np.array([[1, 0.8], [0.8, 2]]),
        np.array([[1, NAN], [0.5, 2], [NAN, NAN], [NAN, -1]]),
    )

    def model():
        ppl.sample(
            "y", dist.MultivariateNormal(ppl.sample("m", dist.Normal(0, 1)), covariance), obs=y
        )

    joint, seen = 1 + np.kron(np.eye(4), covariance), ~np.isnan(y.ravel())
    gain = joint[~seen][:, seen] @ np.linalg.inv(joint[seen][:, seen])
    variance = np.diag(joint[~seen][:, ~seen] - gain @ joint[seen][:, ~seen])
    draws = fit(ppl.Model(model))
    assert repr(draws.plan) == "Gibbs('m', 'y')"
    assert_moments(draws["y"][:, :, np.isnan(y)], gain @ y.ravel()[seen], variance)


def test_missing_covariates_that_have_a_model_are_latents():
    def model():
        group = ppl.sample("group", dist.Categorical([0.25, 0.75]), obs=[0, NAN, 1])
        dose = ppl.sample("dose", dist.Uniform(0, [1, 2, 3]), obs=[0.5, 1, NAN])
        ppl.sample("y", dist.Normal(jnp.array([0.0, 2.0])[group] + dose, 1), obs=[0, 1.5, 4])

    draws = fit(ppl.Model(model))
    assert_expectation(draws["group"][..., 1], special.expit(np.log(3) - 1))
    assert_expectation(draws["dose"][..., 2], stats.truncnorm(-2, 1, 2).mean())


def test_whole_vectors_may_be_missing_but_not_parts_of_constrained_ones():
    def model(y):
        ppl.sample("y", dist.Multinomial([4, 6], ppl.sample("p", dist.Dirichlet([1, 1]))), obs=y)

    assert_expectation(fit(ppl.Model(model, [[3, 1], [NAN, NAN]]))["y"][:, :, 1], [4, 2])
    with pytest.raises(ppl.ModelError, match="partly missing"):
        ppl.Model(model, [[3, 1], [2, NAN]])


def test_censoring_and_truncation_at_a_latent_bound():
    def model():
        rate = ppl.sample("rate", dist.Gamma(2, 1))
        ppl.sample("t", dist.Censored(dist.Exponential(rate), high=2), obs=[0.5, 2, 1, 2, NAN])
        low = ppl.sample("low", dist.Normal(0, 1))
        ppl.sample("y", dist.Truncated(dist.Normal(0, 1), low=low), obs=[1.0, 1.5])

    grid = np.linspace(-8, 1, 20_001)
    weights = special.softmax(stats.norm.logpdf(grid) - 2 * stats.norm.logsf(grid))
    draws = fit(ppl.Model(model))
    assert_moments(draws["rate"], 4 / 6.5, 4 / 6.5**2)
    assert_expectation(draws["t"][..., 4] == 2, (6.5 / 8.5) ** 4)
    assert_expectation(draws["low"], weights @ grid)
