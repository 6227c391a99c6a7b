"""Kernels and their compositions against exact posteriors."""

import warnings

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.distributions import supports
from ppl.inference import (
    NUTS,
    Collapsed,
    Cycle,
    Gibbs,
    Independence,
    Metropolis,
    Mix,
    RandomWalk,
    Repeat,
    Slice,
    Tempered,
    Whitened,
)
from ppl.inference.kernels.t_mixture import TMixture

KERNELS = [Gibbs, RandomWalk, Independence, NUTS, Slice]


def fit(model, kernel=None, **options):
    return ppl.infer(model, kernel, **{"draws": 5000, "seed": 0, "progress": False} | options)


def chain():
    a = ppl.sample("a", dist.Normal(2, 1))
    b = ppl.sample("b", dist.Normal(a, 1))
    ppl.sample("y", dist.Normal(b, 1), obs=-1.0)


@pytest.mark.parametrize(
    "kernel",
    [
        Cycle(RandomWalk("b", "a"), Repeat(Mix(RandomWalk("a", scale=1.0), Gibbs("a", "b")), 3)),
        Cycle(Collapsed(RandomWalk("a"), over=["b"]), Collapsed(Gibbs("b"), over=["a"])),
        Collapsed(Tempered(Independence("a"), [3, 9]), over="b"),
        Tempered(Collapsed(Gibbs("a"), over="b"), [3, 9]),
        Tempered(Gibbs("b", conditional=lambda v: dist.Normal((v["a"] - 1) / 2, 0.5**0.5)), [4]),
        RandomWalk("b"),
    ],
    ids=repr,
)
def test_kernels_nest_and_overlap_and_the_rest_is_automatic(kernel):
    draws = fit(ppl.Model(chain), kernel)
    assert_moments(np.stack([draws["a"], draws["b"]], -1), np.array([1, 0]), 2 / 3)
    assert_expectation((draws["a"] - 1) * draws["b"], 1 / 3)


def test_collapsing_nests():
    def model():
        s = ppl.sample("s", dist.Gamma(3, 1))
        a = ppl.sample("a", dist.Normal(0, 1))
        ppl.sample("b", dist.Normal(a, s))

    draws = fit(ppl.Model(model), Collapsed(Collapsed(Independence("s"), over="a"), over="b"))
    assert_moments(draws["s"], 3, 3)
    assert_moments(np.stack([draws["a"], (draws["b"] - draws["a"]) / draws["s"]], -1), 0, 1)


def bounded():
    a = ppl.sample("a", dist.Uniform(0, 1))
    ppl.sample("b", dist.Uniform(0, a))
    ppl.sample("x", dist.Gamma(3, 1))


def assert_bounded_is_right(draws):
    assert np.all(draws["b"] < draws["a"])
    assert_moments(draws["x"], 3, 3)
    assert_moments(draws["a"], 1 / 2, 1 / 12)
    assert_moments(draws["b"], 1 / 4, 7 / 144)


@pytest.mark.parametrize(
    "kernel",
    [None, NUTS("a", "b", "x"), Slice("a", "b", "x", elementwise=True)],
    ids=repr,
)
def test_jacobians_and_bounds_set_by_another_latent(kernel):
    assert_bounded_is_right(fit(ppl.Model(bounded), kernel, draws=10_000))


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (supports.GreaterThan, "constrain", lambda self, free: (jnp.exp(free), 0.0)),
        (TMixture, "log_density", lambda self, x, right=TMixture.log_density: 0.9 * right(self, x)),
    ],
    ids=["no Jacobian", "Hastings term 10% off"],
)
def test_a_planted_fault_fails(owner, name, fault, monkeypatch):
    monkeypatch.setattr(owner, name, fault)
    draws = fit(ppl.Model(bounded), Independence("a", "b", "x"), draws=10_000)
    with pytest.raises(AssertionError, match="MCSE"):
        assert_bounded_is_right(draws)


def test_the_learnt_proposal_is_right_far_into_both_tails():
    model = ppl.Model(lambda: ppl.sample("x", dist.HalfCauchy(5)))
    x = fit(model, Independence("x"), draws=100_000)["x"]
    levels = np.array([0.001, 0.05, 0.5, 0.95, 0.999])
    assert_expectation(x[..., None] < stats.halfcauchy(scale=5).ppf(levels), levels)


def normal_steps(site):
    return Metropolis(site, lambda values: dist.Normal(values[site], 1.5))


@pytest.mark.parametrize("kernel", [RandomWalk, Independence, Slice, normal_steps])
def test_nan_proposals_are_rejected_counted_and_reported(kernel):
    def model():
        x = ppl.sample("x", dist.Normal(0, 1))
        ppl.sample("y", dist.Normal(jnp.sqrt(x), 1), obs=1.0)

    with pytest.warns(ppl.ConvergenceWarning, match="NaN"):
        draws = fit(ppl.Model(model), kernel("x"))
    assert draws.stats[repr(kernel("x"))]["nan_proposals"] > 0
    assert_expectation(draws["x"], 0.81873)


@pytest.mark.parametrize("kernel", [RandomWalk, Independence, normal_steps])
def test_a_rejected_step_repeats_the_state(kernel):
    draws = fit(ppl.Model(lambda: ppl.sample("x", dist.Gamma(3, 1))), kernel("x"))
    (figures,) = draws.stats.values()
    moved = np.mean(np.diff(draws["x"]) != 0)
    assert moved == pytest.approx(figures["acceptance_rate"], abs=0.002)


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_bound_kernel_keeps_exact_draws_exact_in_a_users_own_loop(kernel):
    sampler = kernel("a").bind(ppl.Model(chain))
    exact = stats.norm(1.25, 0.5**0.5)  # Given b = 0.5, which the kernel leaves alone.
    starts = exact.rvs(5000, random_state=0)
    tuned = jax.jit(lambda key: sampler.warmup(key, sampler.init(key, {"b": 0.5}), 50))(
        jax.random.key(0)
    )

    def run(key, start):
        state = tuned._replace(values=tuned.values | {"a": start})
        return jax.lax.scan(lambda s, k: sampler.step(k, s), state, jax.random.split(key, 10))[0]

    end = jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(1), len(starts)), starts)
    chex.assert_trees_all_equal(jax.tree.map(lambda x: x[0], end.tunings), tuned.tunings)
    assert np.all(end.values["b"] == 0.5)
    assert np.mean(np.abs(end.values["a"] - starts) > 1e-5) > 0.9
    assert stats.kstest(np.asarray(end.values["a"]), exact.cdf).pvalue > 1e-4


@pytest.mark.thorough
@pytest.mark.parametrize("inner", [Independence, RandomWalk])
def test_a_whitened_kernel_warms_up_and_steps_under_jit_and_vmap(inner):
    def model():
        centre = ppl.sample("centre", dist.Normal(0, 1))
        ppl.sample("y", dist.Poisson(jnp.exp(ppl.sample("u", dist.Normal(centre, 1)))), obs=4)

    sampler = Whitened(inner("centre"), over="u").bind(ppl.Model(model))

    def run(key):
        keys = jax.random.split(key, 2002)
        state = sampler.warmup(keys[0], sampler.init(keys[1]), 300)
        return jax.lax.scan(lambda s, k: (sampler.step(k, s)[0], s.values), state, keys[2:])[1]

    draws = jax.jit(jax.vmap(run))(jax.random.split(jax.random.key(0), 8))
    grid = np.linspace(-8, 5, 2001)
    weights = stats.norm(0, 2**0.5).pdf(grid) * stats.poisson(np.exp(grid)).pmf(4)
    mean = np.average(grid, weights=weights)
    variance = np.average((grid - mean) ** 2, weights=weights)
    assert_moments(np.asarray(draws["u"]), mean, variance)
    assert_moments(np.asarray(draws["centre"]), mean / 2, 1 / 2 + variance / 4)


def test_a_bound_kernel_reports_each_part_and_refuses_an_impossible_start():
    sampler = Cycle(Gibbs("a"), RandomWalk("b", scale=1e6)).bind(ppl.Model(chain))
    _, outcome = sampler.step(jax.random.key(1), sampler.init(jax.random.key(0)))
    assert dict(zip(sampler.labels, outcome.accepted.tolist(), strict=True)) == {
        "Gibbs('a')": 1,
        "RandomWalk('b', scale=1000000.0)": 0,
    }
    with pytest.raises(ppl.ModelError, match="start values given for `x`"):
        RandomWalk("x").bind(ppl.Model(bounded)).init(jax.random.key(0), {"x": -1.0})


def test_a_random_scan_follows_its_weights_and_counts_only_the_steps_taken():
    kernel = Mix(Gibbs("a"), Mix(Gibbs("b"), RandomWalk("b")), weights=[1, 3])
    draws = fit(ppl.Model(chain), kernel)
    steps = np.array([figures["steps"] for figures in draws.stats.values()])
    assert steps.sum() == 20_000
    assert stats.chisquare(steps, [5000, 7500, 7500]).pvalue > 1e-4
    assert draws.stats["Gibbs('a')"]["acceptance_rate"] == 1
    assert_moments(draws["a"], 1, 2 / 3)
    assert str(kernel).splitlines()[1:3] == ["a      Gibbs (25%)", "b      Gibbs (50%) (75%)"]


def far_modes(values):
    left, right = (jnp.sum((values["x"] - centre) ** 2) for centre in (-8, 8))
    return jnp.logaddexp(np.log(0.3) - left / 2, np.log(0.7 * 4) - 2 * right)


def test_tempering_weighs_modes_that_trap_the_kernel_inside_it():
    model = ppl.Model.from_log_density(far_modes, {"x": [-8.0, -8.0]})
    assert np.all(fit(model, RandomWalk("x"))["x"] < 0)
    assert_expectation(fit(model, Tempered(RandomWalk("x")), draws=20_000)["x"] > 0, 0.7)
    with pytest.warns(ppl.ConvergenceWarning, match="hardly ever swap"):
        fit(model, Tempered(RandomWalk("x"), [1e6]))


def test_tempering_one_site_stays_exact_while_another_kernel_moves_its_parent():
    def model():
        centre = ppl.sample("centre", dist.Normal(0.2, 0.3))
        x = ppl.sample("x", dist.Normal(centre, 2))
        ppl.sample("y", dist.Normal(x**2, 0.5), obs=9.0)

    grid = np.linspace(-5, 5, 4001)
    weights = stats.norm(0.2, 4.09**0.5).pdf(grid) * stats.norm(9, 0.5).pdf(grid**2)
    mean = np.average(grid, weights=weights)
    draws = fit(ppl.Model(model), Cycle(Tempered(RandomWalk("x")), Gibbs("centre")))
    assert_expectation(draws["x"], mean)
    assert_expectation(draws["centre"], 0.2 + 0.09 / 4.09 * (mean - 0.2))


def test_tempering_takes_in_the_sites_left_out_and_so_crosses_modes_that_a_child_makes():
    def model():
        x = ppl.sample("x", dist.Normal(0, 3))
        ppl.sample("y", dist.Normal(ppl.sample("square", dist.Normal(x**2, 0.3)), 0.1), obs=9.0)

    draws = fit(ppl.Model(model), Tempered(RandomWalk("x")), init={"x": 3.0, "square": 9.0})
    assert repr(draws.plan) == "Tempered(Cycle(RandomWalk('x'), Gibbs('square')))"
    assert_expectation(draws["x"] > 0, 0.5)


def test_tempering_heats_a_prior_of_any_family_that_ties_its_site_to_a_curve():
    def model():
        x = ppl.sample("x", dist.Normal(0, 3))
        square = ppl.sample("square", dist.Gamma(900, 900 / (x**2 + 1)))
        ppl.sample("y", dist.Normal(square, 0.1), obs=10.0)

    kernel = Tempered(RandomWalk("x", "square", elementwise=True))
    draws = fit(ppl.Model(model), kernel, init={"x": 3.0, "square": 10.0}, draws=20_000)
    assert_expectation(draws["x"] > 0, 0.5)


def test_a_random_scan_over_a_normal_block_runs_under_vmap():
    draws = fit(ppl.Model(chain), Mix(RandomWalk("a"), Gibbs("b")), chains=32, draws=1000)
    assert_moments(draws["a"], 1, 2 / 3)


def test_a_bound_that_reads_a_summed_site():
    def model():
        ppl.sample("x", dist.Uniform(0, 1 + ppl.sample("k", dist.Bernoulli(0.5))))

    draws = fit(ppl.Model(model), Collapsed(RandomWalk("x"), over="k"))
    assert_moments(draws["x"], 3 / 4, 5 / 6 - 9 / 16)


@pytest.mark.parametrize(
    ("prior", "proposal", "misses"),
    [
        (dist.Gamma(2, 1), dist.HalfCauchy(1), False),
        (dist.Normal(0, 1), dist.Exponential(1), True),
        (dist.Poisson(3), dist.DiscreteUniform(0, 30), True),
        (dist.DiscreteUniform(0, 2), dist.Categorical([0.5, 0, 0.5]), True),
        (dist.Uniform(0, 10), dist.Mixture([0.5, 0.5], dist.Uniform([0, 6], [3, 10])), True),
        (dist.Ordered(dist.Normal([0, 0], 1)), dist.Uniform(-1.5, 1.5), True),
    ],
    ids=str,
)
def test_a_fixed_proposal_that_misses_part_of_the_support_is_warned_of(prior, proposal, misses):
    with warnings.catch_warnings(record=True, action="always") as seen:
        Independence("x", proposal=proposal).bind(ppl.Model(lambda: ppl.sample("x", prior)))
    assert any("misses part" in str(warning.message) for warning in seen) == misses


def test_a_low_rank_metric_learns_the_long_direction_of_a_large_block():
    def log_density(values):
        x = values["x"]
        return -(jnp.sum(x**2) - 0.999 * jnp.sum(x) ** 2 / 120) / 2

    model = ppl.Model.from_log_density(log_density, {"x": np.zeros(120)})
    total = fit(model, NUTS("x", rank=2), draws=500, warmup=500)["x"].sum(-1)
    assert_moments(total, 0, 120_000)


def tallies():
    n = ppl.sample("n", dist.Poisson(10))
    ppl.sample("x", dist.Multinomial(n, [0.7, 0.3]))


def test_sites_that_hold_each_other_still_are_freed_by_default_or_reported():
    assert_moments(fit(ppl.Model(tallies))["n"], 10, 10)
    with pytest.warns(ppl.ConvergenceWarning, match="`n`.* never change"):
        fit(ppl.Model(tallies), Cycle(RandomWalk("n"), RandomWalk("x")), init={"n": 10})


def test_a_discrete_site_that_is_certain_is_not_called_stuck():
    def model():
        z = ppl.sample("z", dist.Bernoulli(1 - 1e-9))
        ppl.sample("x", dist.Normal(z, 1))

    draws = fit(ppl.Model(model), draws=1000)
    assert draws.converged
    assert np.all(draws["z"] == 1)
