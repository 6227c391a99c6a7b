"""Latents that nothing observed depends on are drawn from their priors, after the rest."""

import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference import Gibbs, RandomWalk, Simulated


def forecast():
    rate = ppl.sample("rate", dist.Gamma(2, 1))
    count = ppl.sample("count", dist.Poisson(rate), shape=2)
    ppl.sample("y", dist.Poisson(rate), obs=[3, 5, 2])
    ppl.sample("cost", dist.Gamma(1 + count, 2))


def fit(function, **options):
    return ppl.infer(ppl.Model(function), draws=4000, seed=0, progress=False, **options)


def test_predictions_in_a_model_follow_their_fitted_parents():
    draws = fit(forecast)
    assert repr(draws.plan) == "Simulated(Gibbs('rate'), over=['count', 'cost'])"
    assert_moments(draws["rate"], 3, 0.75)
    assert_moments(draws["count"], 3, 3.75)
    assert_moments(draws["cost"], 2, 1 + 3.75 / 4)
    assert_expectation(draws["count"].prod(-1), 9.75)


def test_a_prediction_sees_every_draw_of_a_block_that_is_not_kept():
    def model():
        a = ppl.sample("a", dist.Normal(0, ppl.sample("tau", dist.Uniform(0.999, 1.001))), shape=30)
        ppl.sample("y", dist.Normal(a, 1), obs=np.ones(30))
        ppl.sample("again", dist.Logistic(a.mean(), 1e-3))

    assert_moments(fit(model, keep="again")["again"], 0.5, 0.5 / 30 + np.pi**2 / 3e6)


@pytest.mark.thorough
def test_a_prediction_whose_parameters_constrain_its_parent_stays_in_the_model():
    def model():
        m = ppl.sample("m", dist.Normal())
        ppl.sample("y", dist.Normal(m, 1), obs=1.0)
        ppl.sample("share", dist.Uniform(0, m))

    draws, positive = fit(model), stats.truncnorm(-(0.5**0.5), np.inf, 0.5, 0.5**0.5)
    assert "Simulated" not in repr(draws.plan)
    assert_moments(draws["m"], positive.mean(), positive.var())


def test_a_site_that_has_children_is_refused():
    for kernel in (Simulated(RandomWalk("cost"), "count"), Simulated(Gibbs("count"), "rate")):
        with pytest.raises(ppl.ModelError, match="cannot be simulated"):
            ppl.plan(ppl.Model(forecast), kernel)
