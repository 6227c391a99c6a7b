"""Kernels and their compositions against exact posteriors."""

import itertools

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
from ppl.inference import NUTS, Collapsed, Cycle, Gibbs, Independence, RandomWalk, Repeat
from ppl.inference.kernels.warped import Warped

KERNELS = [Gibbs, RandomWalk, Independence, NUTS]


def fit(model, kernel=None, **options):
    return ppl.infer(model, kernel, **{"draws": 5000, "seed": 0, "progress": False} | options)


def chain():
    a = ppl.sample("a", dist.Normal(2, 1))
    b = ppl.sample("b", dist.Normal(a, 1))
    ppl.sample("y", dist.Normal(b, 1), obs=-1.0)


@pytest.mark.parametrize(
    "kernel",
    [
        *(Cycle(first("a"), second("b")) for first, second in itertools.product(KERNELS, KERNELS)),
        Cycle(RandomWalk("b", "a"), Repeat(RandomWalk("a", scale=1.0), 3)),
        Cycle(Collapsed(RandomWalk("a"), over=["b"]), Collapsed(Gibbs("b"), over=["a"])),
        RandomWalk("b"),
    ],
    ids=repr,
)
def test_no_kernel_sees_a_stale_density(kernel):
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
    [None, Independence("a", "b", "x"), Cycle(RandomWalk("a", "x"), Independence("b"))],
    ids=repr,
)
def test_jacobians_and_bounds_set_by_another_latent(kernel):
    assert_bounded_is_right(fit(ppl.Model(bounded), kernel, draws=10_000))


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (supports.GreaterThan, "constrain", lambda self, free: (jnp.exp(free), 0.0)),
        (Warped, "log_density", lambda self, x, right=Warped.log_density: 0.9 * right(self, x)),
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


@pytest.mark.parametrize("kernel", [RandomWalk, Independence])
def test_nan_proposals_are_rejected_counted_and_reported(kernel):
    def model():
        x = ppl.sample("x", dist.Normal(0, 1))
        ppl.sample("y", dist.Normal(jnp.sqrt(x), 1), obs=1.0)

    with pytest.warns(ppl.ConvergenceWarning, match="NaN"):
        draws = fit(ppl.Model(model), kernel("x"))
    assert draws.stats[f"{kernel.__name__}('x')"]["nan_proposals"] > 0
    assert_expectation(draws["x"], 0.81873)


@pytest.mark.parametrize("kernel", [RandomWalk, Independence])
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
