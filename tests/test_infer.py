"""The run loop: seeds, shapes, stopping, warnings and the fit that comes back."""

import time

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import Z, assert_moments

import ppl
from ppl import distributions as dist
from ppl.inference import NUTS, RandomWalk
from ppl.inference.diagnostics import Origin, diagnose
from ppl.model import program


def means(group, y):
    tau = ppl.sample("tau", dist.HalfNormal(1))
    a = ppl.sample("a", dist.Normal(0, tau), dims="group")
    ppl.deterministic("contrast", a - a[0], dims="group")
    ppl.sample("y", dist.Normal(a[group], 1), obs=y)


MODEL = ppl.Model(means, ["b", "<i>", "b", "c"], [0.5, 1.2, 2.0, -1.1], index={"group": "group"})
NORMAL = ppl.Model(lambda: ppl.sample("x", dist.Normal(), shape=2))


def fit(model=MODEL, kernel=None, **options):
    return ppl.infer(model, kernel, **{"seed": 0, "progress": False} | options)


def test_a_default_fit(capsys):
    started = time.perf_counter()
    result = ppl.infer(MODEL, seed=0)
    elapsed = time.perf_counter() - started
    table = result.summary(["tau", "a"], prob=0.8)
    assert result.converged
    assert "sampling" in capsys.readouterr().err
    assert list(table.index) == ["tau", "a[<i>]", "a[b]", "a[c]"]
    assert list(table) == ["mean", "sd", "10%", "90%", "ess_bulk", "ess_tail", "r_hat", "mcse_mean"]
    assert table.ess_bulk.min() >= 1000 and table.r_hat.max() <= 1.01
    assert table.loc["a[b]", "90%"] == np.quantile(result["a"][..., 1], 0.9)
    assert len(result.summary()) == 7
    np.testing.assert_array_equal(result["contrast"], result["a"] - result["a"][..., :1])
    assert type(result["a"]) is np.ndarray and result["a"].dtype == np.float64
    assert jnp.zeros(1).dtype == jnp.float32
    assert list(result.timings) == ["plan", "compile", "warmup", "sample", "diagnostics"]
    assert 0.9 * elapsed < sum(result.timings.values()) <= elapsed


def test_sampling_goes_on_until_the_target_is_met():
    result = fit(NORMAL, RandomWalk("x"), target_ess=3000)
    assert result.summary().ess_bulk.min() >= 3000


def test_a_seed_fixes_the_draws():
    first, second = (fit(seed=None, draws=2000) for _ in range(2))
    assert not np.any(first["a"] == second["a"])
    np.testing.assert_array_equal(fit(seed=first.seed, draws=2000)["a"], first["a"])


@pytest.mark.parametrize("chains", [4, 19])
def test_chains_share_no_random_numbers(chains):
    x = fit(NORMAL, chains=chains, draws=3000)["x"]
    assert len(np.unique(x)) == x.size
    correlations = np.corrcoef(x[..., 0])[np.triu_indices(chains, 1)]
    assert np.abs(correlations).max() < Z / 3000**0.5


@pytest.mark.parametrize(("chains", "draws", "thin"), [(1, 1234, 1), (3, 401, 7)])
def test_shapes_and_keep(chains, draws, thin):
    result = fit(chains=chains, draws=draws, thin=thin, keep=["contrast"])
    assert list(result) == ["contrast"]
    chex.assert_shape(result["contrast"], (chains, draws, 3))
    assert result.stats["Independence('tau')"]["steps"] == chains * draws * thin
    with pytest.raises(KeyError, match="no draws of `tau`"):
        result["tau"]


def test_thinning_skips_steps():
    x = fit(NORMAL, RandomWalk("x", scale=1.0), draws=2000, thin=50)["x"]
    assert_moments(x, 0, 1)
    assert abs(np.mean(x[:, 1:] * x[:, :-1])) < Z / x.size**0.5


def test_new_outcomes_reuse_the_executables_and_are_seen():
    fit(draws=1000)
    compiled = set(program._executables)
    refit = fit(MODEL.with_data(y=[9.0, -9.0, 9.5, 1.0]), draws=1000)
    assert set(program._executables) == compiled
    assert refit["a"][..., 1].mean() > 7


def test_a_stuck_site_is_reported_from_its_start_value():
    with pytest.warns(ppl.ConvergenceWarning, match="`x` did not converge.*never change"):
        result = fit(NORMAL, RandomWalk("x", scale=1e9), init={"x": [0.25, 0.5]})
    assert not result.converged
    assert np.all(result["x"] == [0.25, 0.5])


@pytest.mark.parametrize("collapsed", [False, True])
def test_separate_modes_are_reported(collapsed):
    def model():
        x = ppl.sample("x", dist.Cauchy(0, 3))
        shift = ppl.sample("shift", dist.Normal(0, 0.01)) if collapsed else 0
        ppl.sample("y", dist.Normal(x**2 + shift, 0.01), obs=25.0)

    with pytest.warns(ppl.ConvergenceWarning, match="`x`.*(chains disagree|separate peaks)"):
        result = fit(ppl.Model(model), chains=8)
    assert not result.converged


def test_divergences_are_reported():
    def funnel():
        v = ppl.sample("v", dist.Normal(0, 6))
        ppl.sample("x", dist.Normal(0, jnp.exp(v)), shape=2)

    with pytest.warns(ppl.ConvergenceWarning, match="diverged"):
        fit(ppl.Model(funnel), NUTS("v", "x"), draws=500, warmup=200)


def test_the_screen_finds_one_bad_element_among_thousands():
    good = np.random.default_rng(0).standard_cauchy((4, 500, 3000))
    slow = np.cumsum(np.random.default_rng(1).normal(size=(4, 500)), axis=1)
    faults = slow, good[..., 0] + np.c_[[0, 0, 0, 2]], good[..., 0] * np.c_[[1, 1, 1, 9]], 1.0
    origins = {"x": Origin(good[:, 0], np.ones(3000, bool))}
    diagnosis = diagnose({"x": good}, origins)
    assert not diagnosis.failing(400, diagnosis.chance_rhat(4))
    for fault in faults:
        good[..., 1234] = fault
        diagnosis = diagnose({"x": good}, origins)
        assert diagnosis.failing(400, diagnosis.chance_rhat(4)) == ["x"]


@pytest.mark.parametrize("option", [{"chains": 0}, {"draws": 2.5}, {"thin": -1}, {"target_ess": 0}])
def test_bad_options(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fit(**option)


def test_a_fit_inside_a_64_bit_scope_gives_the_same_draws():
    with jax.enable_x64(True):
        inside = fit(draws=1000)
    np.testing.assert_array_equal(inside["a"], fit(draws=1000)["a"])


def test_a_rugged_posterior_is_searched_and_reported():
    t = np.linspace(0, 20, 100)
    y = np.sin(9 * t) + 0.4 * np.sin(5 * t) + 0.3 * np.random.default_rng(0).normal(size=100)

    def model():
        frequency = ppl.sample("frequency", dist.Uniform(0, 10))
        amplitude = ppl.sample("amplitude", dist.Normal(0, 1))
        ppl.sample("y", dist.Normal(amplitude * jnp.sin(frequency * t), 0.3), obs=y)

    for seed in (1, 2, 3):
        with pytest.warns(ppl.ConvergenceWarning, match="`frequency` has several separate peaks"):
            assert not fit(ppl.Model(model), draws=1000, seed=seed).converged


def test_mass_beyond_floating_point_is_reported():
    def model():
        first = ppl.sample("first", dist.Normal(0, 5))
        walk = ppl.sample("walk", dist.GaussianRandomWalk(1), shape=5)
        noise = ppl.sample("noise", dist.Gamma(0.15, 1))
        ppl.sample("y", dist.Normal(first + walk, noise), obs=[0.3, 1.1, 0.2, -0.5, 0.1])

    with pytest.warns(ppl.ConvergenceWarning, match="limit of floating point"):
        fit(ppl.Model(model), draws=5000)


def test_data_buried_in_a_jitted_helper_are_never_stale():
    def model(x):
        total = jax.jit(lambda b: jnp.sum(b * x))
        b = ppl.sample("b", dist.Flat())
        ppl.factor("f", jax.lax.scan(lambda b, _: (b, total(b)), b, length=1)[1])

    for value in (1.0, 2.0):
        assert ppl.Model(model, np.full(1000, value)).log_joint({"b": 1.0}) == 1000 * value


def test_an_improper_posterior_that_is_not_normal_is_reported():
    with pytest.warns(ppl.ConvergenceWarning, match="`x` did not converge"):
        fit(ppl.Model(lambda: ppl.sample("x", dist.HalfFlat())))
