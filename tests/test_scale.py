"""Many chains, bounded memory, float32, and the choice among plans."""

import math
import tracemalloc
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from exact import Z, assert_expectation, assert_moments

import ppl
from ppl import distributions as dist
from ppl import hardware
from ppl.api import run
from ppl.inference import HMC, NUTS, Collapsed, Cycle, Gibbs, RandomWalk, warmup
from ppl.inference.diagnostics import diagnose
from ppl.inference.kernels.hmc import lockstep_first
from ppl.inference.trials import Trials

GAMMA = ppl.Model(lambda: ppl.sample("x", dist.Gamma(3.0, 2.0), shape=2))


def fit(model, kernel=None, **options):
    return ppl.infer(model, kernel, **{"seed": 0, "progress": False} | options)


def assert_chain_means(values, expected):
    """Chains are independent, so their means give an exact standard error."""
    means = values.mean(1)
    assert np.all(abs(means.mean(0) - expected) < Z * means.std(0) / len(means) ** 0.5)


@pytest.mark.parametrize(
    "kernel", [RandomWalk("x"), pytest.param(HMC("x"), marks=pytest.mark.thorough)], ids=repr
)
def test_thousands_of_short_chains_are_right_and_judged_converged(kernel):
    result = fit(GAMMA, kernel, chains=4096, draws=50)
    assert result.converged
    assert_chain_means(result["x"], 1.5)
    assert_chain_means((result["x"] - 1.5) ** 2, 0.75)


@pytest.mark.parametrize(("chains", "astray"), [(1024, 0), (1024, 512), (1024, 15), (67, 1)])
def test_nested_rhat_passes_short_chains_unless_some_keep_to_another_mode(chains, astray):
    noise, x = np.random.default_rng(0).normal(size=(250, chains)), [0.0]
    for step in noise:
        x.append(0.8 * x[-1] + 0.6 * step)
    x = np.transpose(x[1:]) + 10 * (np.arange(chains) < astray)[:, None]
    diagnosis = diagnose({"x": x[:, -100:]}, {}, {"x": x[:, 50]})
    assert bool(diagnosis.failing(0, 1.01)) == bool(astray)
    assert diagnose({"x": x[:, -100:]}, {}).failing(0, 1.01)  # Plain R-hat always fails.


def test_many_chains_that_remember_their_starts_are_reported():
    with pytest.warns(ppl.ConvergenceWarning, match="`x` did not converge.*`warmup`"):
        fit(GAMMA, RandomWalk("x", scale=0.02), chains=2048, draws=20, warmup=100)


@pytest.mark.parametrize("kind", [NUTS, pytest.param(HMC, marks=pytest.mark.thorough)])
def test_hamiltonian_kernels_reach_their_acceptance_rate_on_unlike_scales(kind):
    scales = np.geomspace(1e-3, 1e3, 12)
    model = ppl.Model(lambda: ppl.sample("x", dist.Logistic(0, scales)))
    result = fit(model, kind("x"), draws=2000)
    assert_moments(result["x"] / scales, 0, np.pi**2 / 3)
    assert abs(result.sample_stats["acceptance_rate"].mean() - 0.8) < 0.04
    assert (
        result.sample_stats["diverging"].shape == result.sample_stats["energy"].shape == (4, 2000)
    )
    assert np.ptp(result.sample_stats["n_steps"], axis=0).any() == (kind is NUTS)


@pytest.mark.thorough
def test_hmc_lengthens_its_trajectories_to_cross_a_ridge_that_the_metric_misses():
    covariance = 0.98 + 0.02 * np.eye(10)
    model = ppl.Model(lambda: ppl.sample("x", dist.MultivariateNormal(np.zeros(10), covariance)))
    result = fit(model, HMC("x", rank=0), chains=32, draws=200, target_ess=2000)
    assert_moments(result["x"].mean(-1), 0, covariance.mean())


def test_many_chains_try_hmc_before_nuts():
    plan = Collapsed(Cycle(Gibbs("z"), NUTS("a", rank=2).because("why")), over=["b"])
    assert list(lockstep_first([plan])) == [plan]
    with hardware.Hardware("cpu", 64).in_force():
        first, second, third = lockstep_first([plan, Gibbs("z")])
    assert repr(first) == repr(plan).replace("NUTS", "HMC") and "why" in str(first)
    assert second is plan and repr(third) == "Gibbs('z')"


def field():
    x = ppl.sample("x", dist.Normal(1e9, 1), shape=(40, 50))
    ppl.sample("z", dist.Bernoulli(0.3), shape=40)
    ppl.deterministic("corner", x[0, 0])


def test_moments_are_those_of_the_draws_and_take_no_memory():
    model, peaks = ppl.Model(field), []
    whole = fit(model, draws=300)
    for draws in (300, 300, 1500):
        tracemalloc.start()
        result = fit(model, draws=draws, keep={"x": "moments", "z": "moments"})
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        if draws == 300:
            assert list(result) == ["corner"]
            np.testing.assert_array_equal(result["corner"], whole["corner"])
            for name, shift in {"x": 1e9, "z": 0}.items():
                mean, variance = result.moments[name]
                np.testing.assert_allclose(
                    mean - shift, (whole[name] - shift).mean((0, 1)), atol=1e-6
                )
                np.testing.assert_allclose(variance, (whole[name] - shift).var((0, 1)), rtol=1e-6)
    assert peaks[2] - peaks[1] < whole["x"].nbytes / 2  # The draws would take eight times that.


def test_one_bad_element_is_found_from_moments_alone():
    rng = np.random.default_rng(0)
    means, variances = rng.normal(0, 0.07, (4, 100_000)), np.ones((4, 100_000))
    assert not diagnose({}, {}, moments={"x": (means, variances)}, wanted=400).failing(400, 1.01)
    means[0, 777] += 2
    assert diagnose({}, {}, moments={"x": (means, variances)}, wanted=400).failing(400, 1.01)


@pytest.mark.parametrize("draws", [1000, None])
def test_draws_that_cannot_fit_are_refused_before_any_work(draws, monkeypatch):
    def wide():
        ppl.deterministic("mu", ppl.sample("b", dist.Normal()) * jnp.ones(10**6))

    monkeypatch.setattr(hardware, "memory", lambda: 16e9)
    monkeypatch.setattr(run, "Program", None)
    with pytest.raises(ppl.ModelError, match=r"(32|8)\.0 GB, mostly for `mu`.*'moments'.*`thin`"):
        fit(ppl.Model(wide), draws=draws)


def test_warm_up_works_from_a_bounded_record(monkeypatch):
    monkeypatch.setattr(warmup, "RECORD_BYTES", 20_000)
    sizes, tune = [], type(RandomWalk("x").transition(GAMMA.target)).tune

    def noting(update, tunings, info):
        sizes.append(info.record.nbytes)
        return tune(update, tunings, info)

    monkeypatch.setattr("ppl.inference.kernels.random_walk._JointWalk.tune", noting)
    assert_moments(fit(GAMMA, RandomWalk("x"), chains=8, draws=2000)["x"], 1.5, 0.75)
    assert 0 < max(sizes) <= 20_000


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"keep": {"x": "mean"}}, "'moments'"),
        ({"keep": {"x": "nothing"}}, "no site"),
        ({"dtype": "float16"}, "`dtype`"),
        ({"devices": "abacus"}, "`devices`"),
        ({"devices": []}, "`devices`"),
        ({"devices": 2}, "`devices`"),
    ],
)
def test_bad_options(option, message):
    with pytest.raises(ValueError, match=message):
        fit(GAMMA, **option)


def test_float32_is_right_on_an_ordinary_model():
    def pooled(y):
        mu = ppl.sample("mu", dist.Normal(0, 1))
        ppl.sample("rate", dist.Gamma(3.0, 2.0))
        ppl.sample("y", dist.Normal(mu, 1), obs=y)

    result = fit(ppl.Model(pooled, [1.0, 2.0, 3.0]), draws=2000, dtype="float32")
    assert result["mu"].dtype == np.float32
    assert_moments(result["mu"], 1.5, 0.25)
    assert_moments(result["rate"], 1.5, 0.75)


def _counts():
    ppl.sample("y", dist.Binomial(3 * 10**7, ppl.sample("x", dist.Beta(1, 1))), obs=10**7)


def _squares():
    y = 1e4 + np.array([-1.0, 0, 1])
    ppl.sample("y", dist.Normal(1e4, ppl.sample("x", dist.Gamma(2, 1)) ** -0.5), obs=y)


def _offset():
    ppl.sample("y", dist.Normal(ppl.sample("x", dist.Normal(1e8, 1)), 1), obs=1e8 + 2)


@pytest.mark.thorough
@pytest.mark.parametrize("kernel", [None, RandomWalk("x")], ids=repr)
@pytest.mark.parametrize(
    ("model", "mean", "sd"),
    [(_counts, 1 / 3, 8.607e-5), (_squares, 1.75, 0.875**0.5), (_offset, 1e8 + 1, 0.5**0.5)],
)
def test_float32_is_right_or_says_so(model, mean, sd, kernel):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ppl.ConvergenceWarning)
        result = fit(ppl.Model(model), kernel, draws=3000, dtype="float32")
    if not any("float32" in str(warning.message) for warning in caught):
        assert_moments((result["x"].astype(float) - mean) / sd, 0, 1)
    assert result.converged or model is not _squares


@pytest.mark.parametrize(
    ("outcomes", "order"),
    [
        ([(True, 5)], [0]),
        ([(False, 5), (False, 5), (False, 5)], [0, 1, 2]),
        ([(True, 50), (True, 8)], [0, 1]),
        ([(True, 50), (True, 40), (True, 45), (False, 0)], [0, 1, 2, 1]),
        ([(True, 50), (False, 1), (False, 1), (True, 99)], [0, 1, 2, 0]),
    ],
)
def test_the_cheapest_plan_that_succeeds_is_used(outcomes, order):
    trials, tried, done = Trials(), [], []
    for succeeded, price in outcomes:
        tried.append(trials.running)
        done.append(trials.conclude(succeeded, price, 10, lambda number: number < 3))
    assert tried == order and done == [False] * (len(order) - 1) + [True]


@pytest.mark.parametrize("fair", [1.0, math.inf])
def test_a_dear_plan_gives_way_to_a_cheaper_one(monkeypatch, fair):
    slow, quick = RandomWalk("x", scale=0.2).unless_dearer_than(fair), RandomWalk("x")
    monkeypatch.setattr(run, "plans", lambda *_: iter([slow, quick]))
    result = fit(GAMMA)
    assert result.plan is (quick if fair == 1 else slow)
    assert_expectation(result["x"], 1.5)
