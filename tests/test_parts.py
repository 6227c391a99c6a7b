"""Plans that go part by part: local scales, crossed factors and products of latents."""

import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference import Paired
from ppl.inference.kernels import paired
from ppl.keys import as_normals

RNG = np.random.default_rng(0)
X, Y = np.array([[1.0, 0.8], [-1, -1.5], [2, 1]]), np.array([2.0, -1.0, 3.5])


def two_coefficients():
    local = ppl.sample("local", dist.LogNormal(0, 1.5), shape=2)
    beta = ppl.sample("beta", dist.Normal(0.3, 0.5 * local))
    ppl.sample("y", dist.Normal(X @ beta, 0.7), obs=Y)


def assert_pairs_are_exact():
    axis = np.linspace(-8, 8, 161)
    logs = np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)
    gains = (0.5 * np.exp(logs))[..., None] ** 2 * X.T
    spreads, gaps = X @ gains + 0.7**2 * np.eye(3), Y - 0.3 * X.sum(1)
    pulls = np.linalg.solve(spreads, gaps)
    weights = np.exp(-pulls @ gaps / 2) / np.linalg.det(spreads) ** 0.5
    weights *= stats.norm.pdf(logs, 0, 1.5).prod(1)
    weights /= weights.sum()
    model, mean = ppl.Model(two_coefficients), weights @ logs
    fit = ppl.infer(model, Paired("local", over="beta"), draws=20_000, seed=0, progress=False)
    assert_moments(np.log(fit["local"]), mean, weights @ logs**2 - mean**2)
    assert_expectation(fit["beta"], 0.3 + np.einsum("g,gpn,gn->p", weights, gains, pulls))


def test_paired_updates_match_quadrature():
    assert_pairs_are_exact()


@pytest.mark.thorough
def test_a_window_that_is_always_centred_fails(monkeypatch):
    monkeypatch.setattr(paired.jnp, "floor", lambda x: 0 * x + 2)
    with pytest.raises(AssertionError, match="MCSE"):
        assert_pairs_are_exact()


SWITCHED = {
    "product": lambda on: (0.3, 2.0, on),
    "where": lambda on: (0.3, 2.0, None),
    "spike": lambda on: (0.3 * on, jnp.where(on, 2.0, 1e-6), 1.0),
}


@pytest.mark.parametrize(
    ("spelling", "rows"),
    [("product", 30), *(pytest.param(s, 6, marks=pytest.mark.thorough) for s in SWITCHED)],
)
def test_switches_match_enumeration(spelling, rows):
    rng = np.random.default_rng(1)
    design = rng.normal(size=(rows, 9)) + rng.normal(size=(rows, 1))
    y = design[:, :3] @ [1, -1, 0.5] + rng.normal(size=rows)

    def model():
        on = ppl.sample("on", dist.Bernoulli(0.4), shape=9)
        loc, spread, multiplier = SWITCHED[spelling](on)
        beta = ppl.sample("beta", dist.Normal(loc, spread), shape=9)
        effect = jnp.where(on, beta, 0) if multiplier is None else multiplier * beta
        ppl.sample("y", dist.Normal(design @ ppl.deterministic("effect", effect), 1.5), obs=y)

    states = np.array(list(np.ndindex(*[2] * 9)))
    gains = 4 * states[..., None] * design.T
    spreads, gaps = design @ gains + 1.5**2 * np.eye(rows), y - 0.3 * states @ design.T
    pulls = np.linalg.solve(spreads, gaps[..., None])[..., 0]
    weights = np.exp(-np.sum(pulls * gaps, 1) / 2) / np.linalg.det(spreads) ** 0.5
    weights *= stats.bernoulli.pmf(states, 0.4).prod(1)
    weights /= weights.sum()
    fit = ppl.infer(ppl.Model(model), draws=10_000, seed=0, progress=False)
    assert "Paired('on', over='beta')" in repr(fit.plan)
    assert_expectation(fit["on"], weights @ states)
    assert_expectation(
        fit["effect"], weights @ (0.3 * states + np.einsum("gpn,gn->gp", gains, pulls))
    )


def test_pairs_need_a_scale_for_each_element():
    def shared():
        local = ppl.sample("local", dist.LogNormal(), shape=2)
        ppl.sample("y", dist.Normal(X @ ppl.sample("beta", dist.Normal(0, local[::-1]))), obs=Y)

    with pytest.raises(ppl.ModelError, match="each element of which has its own"):
        ppl.plan(ppl.Model(shared), Paired("local", over="beta"))


def normal(name, scale=1.0, shape=None):
    return ppl.sample(name, dist.Normal(0, scale), shape=shape)


def scale(name, shape=None):
    return ppl.sample(name, dist.HalfCauchy(1), shape=shape)


def wide(beta):
    ppl.sample("y", dist.Normal(RNG.normal(size=(20, 60)) @ beta), obs=RNG.normal(size=20))


def crossed_counts():
    g, h, k = RNG.integers([[1500], [1500], [5]], size=(3, 20_000))
    a, b = (normal(name, scale(f"sd_{name}"), 1500) for name in "ab")
    eta = a[g] + normal("slope", 1.0, 1500)[g] * k + b[h] + normal("c", scale("sd_c"), 5)[k]
    ppl.sample("y", dist.Poisson(jnp.exp(eta)), obs=RNG.poisson(1, 20_000))


def factors():
    mean = normal("scores", shape=(200, 2)) @ normal("loadings", shape=(2, 12))
    ppl.sample("y", dist.Normal(mean, scale("sigma", 12)), obs=RNG.normal(size=(200, 12)))


def items(slope):
    logits = normal("ability", shape=(200, 1)) * slope - normal("difficulty", shape=24)
    ppl.sample("y", dist.Bernoulli(logits=logits), obs=RNG.integers(2, size=(200, 24)))


def log_scales():
    a = normal("a", jnp.exp(normal("log_sd")), 40)
    counts = dist.NegativeBinomial2(jnp.exp(a), jnp.exp(normal("log_shape")))
    ppl.sample("y", counts, obs=RNG.poisson(3, 40))


HORSESHOE = (
    "Cycle(Collapsed(Independence('tau'), over=['beta']), Paired('local', over='beta'), "
    "Shift('tau', against=['local']))"
)
PLANS = {
    HORSESHOE: lambda: wide(normal("beta", scale("tau") * scale("local", 60))),
    f"Centred({HORSESHOE}, over=['beta'])": lambda: wide(
        scale("tau") * scale("local", 60) * normal("beta", shape=60)
    ),
    "ScaleMixture(Collapsed(Independence('b'), over=['beta']), over=['beta'])": lambda: wide(
        ppl.sample("beta", dist.Laplace(0, scale("b")), shape=60)
    ),
    "Cycle(Whitened(Independence('sd_a'), over=['a', 'slope', 'c']), "
    "Whitened(Independence('sd_b', 'sd_c'), over=['b', 'c']))": crossed_counts,
    "Cycle(Gibbs('scores'), Gibbs('loadings'), Independence('sigma', elementwise=True))": factors,
    "Cycle(Whitened(None, over=['ability', 'difficulty']), Whitened(None, over=['slope', "
    "'difficulty']))": lambda: items(normal("slope", shape=24)),
    "Cycle(Whitened(None, over=['ability', 'difficulty']), NUTS('slope', 'difficulty'))": lambda: (
        items(scale("slope", 24))
    ),
    "Whitened(Independence('log_sd', 'log_shape'), over=['a'])": log_scales,
}


@pytest.mark.parametrize("expected", PLANS)
def test_the_plan(expected):
    assert repr(ppl.plan(ppl.Model(PLANS[expected]))) == expected


def test_more_scales_than_a_learnt_proposal_takes():
    def model():
        effects = [normal(f"u{k}", scale(f"t{k}"), 4)[RNG.integers(4, size=90)] for k in range(9)]
        noise = scale("s", 30)[np.arange(90) % 30]
        ppl.sample("y", dist.Normal(sum(effects), noise), obs=RNG.normal(size=90))

    assert len(ppl.plan(ppl.Model(model)).sites) == 19


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_uniform_of_zero_gives_a_finite_normal(dtype, x64):
    normals = as_normals(np.array([0, 0.5, stats.norm.cdf(1), 1 - np.finfo(dtype).eps], dtype))
    assert np.isfinite(normals).all()
    np.testing.assert_allclose(normals[1:3], [0, 1], atol=1e-6)
