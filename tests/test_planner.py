"""What the planner chooses, and what its choices cost in counted operations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import sparse

import ppl
from ppl import distributions as dist
from ppl.inference import NUTS, Cycle, Gibbs, RandomWalk


def cost(model, kernel=None):
    with jax.enable_x64(True):
        return ppl.plan(model, kernel).transition(model.target).cost


def data(rows, levels=40):
    rng = np.random.default_rng(0)
    return np.arange(rows) % levels, rng.normal(size=rows), rng.normal(size=rows)


def grouped(g, x, y, spelling="centred", noise=lambda sigma, g, x: sigma[0]):
    levels = g.max() + 1
    mu = ppl.sample("mu", dist.Normal(0, 5))
    tau = ppl.sample("tau", dist.HalfNormal(1))
    if spelling == "non-centred":
        a = mu + tau * ppl.sample("z", dist.Normal(), shape=levels)
    else:
        a = ppl.sample("a", dist.Normal(mu, tau), shape=levels)
    b = ppl.sample("b", dist.Normal(0, 5))
    sigma = ppl.sample("sigma", dist.HalfNormal(1), shape=2)
    effect = np.eye(levels)[g] @ a if spelling == "one-hot" else a[g]
    ppl.sample("y", dist.Normal(effect + b * x, noise(sigma, g, x)), obs=y)


def series(y, spelling):
    step = ppl.sample("step", dist.HalfNormal(1))
    if spelling == "walk":
        level = ppl.sample("level", dist.GaussianRandomWalk(step), shape=len(y))
    elif spelling == "increments":
        level = jnp.cumsum(ppl.sample("z", dist.Normal(0, step), shape=len(y)))
    else:
        level = jnp.cumsum(step * ppl.sample("z", dist.Normal(), shape=len(y)))
    ppl.sample("y", dist.Normal(level, ppl.sample("sigma", dist.HalfNormal(1))), obs=y)


def test_the_plan_prints_a_line_for_each_block():
    assert str(ppl.plan(ppl.Model(grouped, *data(80)))).splitlines() == [
        "sites         method        reason",
        "mu, a, b      Collapsed     jointly normal, 42 unknowns: integrated out, then drawn",
        "  tau, sigma  Independence  3 unknowns left: proposals learnt in warm-up",
    ]


def test_sites_left_out_of_a_kernel_get_the_automatic_choice():
    plan = ppl.plan(ppl.Model(grouped, *data(80)), NUTS("tau", "sigma"))
    assert repr(plan) == "Cycle(NUTS('tau', 'sigma'), Gibbs('mu', 'a', 'b'))"


def test_spellings_of_one_model_cost_about_the_same():
    costs = [cost(ppl.Model(grouped, *data(900), s)) for s in ("centred", "non-centred", "one-hot")]
    assert max(costs) < 1.3 * min(costs)
    costs = [cost(ppl.Model(series, data(900)[2], s)) for s in ("walk", "increments", "scaled")]
    assert max(costs) < 1.3 * min(costs)


@pytest.mark.parametrize(
    "noise",
    [
        lambda sigma, g, x: sigma[0],
        lambda sigma, g, x: 1 / jnp.sqrt(sigma[g % 2] * np.exp(x)),
        lambda sigma, g, x: jnp.where(x > 0, sigma[0], jnp.sqrt(sigma[1] ** 2 + 1)),
    ],
    ids=["shared", "weighted precisions", "two regimes"],
)
@pytest.mark.parametrize("kernel", [None, Cycle(Gibbs("a", "b"), RandomWalk("sigma"))], ids=repr)
def test_the_cost_of_a_draw_does_not_grow_with_the_rows(noise, kernel):
    few, many = (cost(ppl.Model(grouped, *data(n), noise=noise), kernel) for n in (3000, 60_000))
    assert many == pytest.approx(few, rel=0.05)


def test_a_generalised_model_is_whitened():
    def model(g, x, y):
        a = ppl.sample("a", dist.Normal(ppl.sample("mu", dist.Normal()), 1), shape=g.max() + 1)
        ppl.sample("y", dist.Bernoulli(logits=a[g]), obs=y > 0)

    assert repr(ppl.plan(ppl.Model(model, *data(80)))) == "Whitened(None, over=['mu', 'a'])"


def test_a_learnt_proposal_that_fits_badly_gives_way_to_nuts():
    def bananas():
        x = ppl.sample("x", dist.Flat(), shape=(2, 6))
        ppl.factor("shape", -(x[0] ** 2) / 2 - (x[1] - x[0] ** 2 / 2) ** 2 / (2 * 0.15**2))
        ppl.sample("echo", dist.Normal(x, 1))

    model = ppl.Model(bananas)
    assert "Independence" in repr(ppl.plan(model))
    fit = ppl.infer(model, draws=5000, seed=0, progress=False)
    assert repr(fit.plan) == "Simulated(NUTS('x'), over=['echo'])"
    assert_moments(fit["x"][:, :, 0], 0, 1)
    assert_moments(fit["echo"] - fit["x"], 0, 1)


def test_a_block_beyond_floating_point_gives_way_to_nuts():
    y = 1e9 + np.random.default_rng(0).normal(size=600)
    x = np.tile([-1.0, 1.0], 300)

    def model():
        level = ppl.sample("level", dist.StudentT(3, 1e9, 1e3))
        ppl.sample("y", dist.Normal(level + ppl.sample("b", dist.Flat()) * x, 1), obs=y)

    fit = ppl.infer(ppl.Model(model), seed=0, progress=False)
    assert_moments(fit["level"] - 1e9, np.mean(y - 1e9), 1 / 600)
    assert_expectation(fit["b"], np.mean(x * (y - 1e9)))


def test_large_crossed_factors_are_split_and_give_the_same_answer():
    rng = np.random.default_rng(0)
    g, h = rng.integers(900, size=(2, 12_000))
    y = rng.normal(size=900)[g] + rng.normal(size=900)[h] + rng.normal(size=12_000)

    def crossed():
        mu = ppl.sample("mu", dist.Normal(0, 5))
        a, b = (ppl.sample(name, dist.Normal(0, 1), shape=900) for name in "ab")
        ppl.sample("y", dist.Normal(mu + a[g] + b[h], 1), obs=y)

    fit = ppl.infer(ppl.Model(crossed), draws=1000, seed=0, progress=False)
    design = sparse.hstack(
        [np.ones((12_000, 1)), *(sparse.eye_array(900).tocsr()[k] for k in (g, h))]
    )
    covariance = np.linalg.inv((design.T @ design).toarray() + np.diag([1 / 25] + [1] * 1800))
    draws, some = np.dstack([fit["mu"], fit["a"], fit["b"]]), slice(0, None, 200)
    assert repr(fit.plan) == "Cycle(Gibbs('mu', 'a'), Gibbs('mu', 'b'))"
    assert_moments(draws[..., some], (covariance @ (design.T @ y))[some], np.diag(covariance)[some])
