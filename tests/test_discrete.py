"""Discrete latents against brute-force enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import special, stats

import ppl
from ppl import distributions as dist
from ppl.inference import Collapsed, Gibbs
from ppl.inference.conditionals import derive
from ppl.inference.labels import switched_sites
from ppl.model.graph import Point

Y = np.array([0.3, 1.9, 2.4, -0.2, 1.1, 0.8])
STICKY, ONWARD = np.array([[0.8, 0.2], [0.4, 0.6]]), np.array([[0.7, 0.3], [0, 1]])
T = np.array([3, 0, 1, 1, 5, 2])


def fit(model, kernel=None, **options):
    return ppl.infer(model, kernel, **{"draws": 4000, "seed": 0, "progress": False} | options)


def labels():
    z = ppl.sample("z", dist.Categorical([0.2, 0.5, 0.3]), shape=6)
    ppl.sample("y", dist.Normal(jnp.array([0.0, 1, 2])[z], jnp.array([1, 0.5, 2])[z]), obs=Y)


def ragged_pairs():
    z = ppl.sample("z", dist.DiscreteUniform([0, -1, 0, 1, 0, 0], [1, 1, 0, 2, 2, 1]))
    ppl.sample("y", dist.Normal(z[:3] * z[3:], 1), obs=Y[:3])


def chains(moves, scale=1.0):
    z = ppl.sample(
        "z", dist.MarkovChain([1, 0] if moves is ONWARD else [0.3, 0.7], moves), shape=(2, 3)
    )
    ppl.sample("y", dist.Normal(2.0 * z, scale), obs=Y.reshape(2, 3))
    ppl.sample("counts", dist.Poisson(1 + z[:, 1:, None]), obs=np.arange(8).reshape(2, 2, 2) % 3)


def change(rule):
    z = ppl.sample("z", dist.Categorical(np.arange(1, 9) / 36, low=-1))
    ppl.sample("y", dist.Normal(rule(z), 1), obs=Y)


def dense():
    z = ppl.sample("z", dist.DiscreteUniform(-1, 1), shape=6)
    ppl.sample("y", dist.Normal(z @ Y, 1), obs=2.0)


CASES = {
    "independent": (labels, (), "enumerated"),
    "in pairs": (ragged_pairs, (), "enumerated"),
    "Markov": (chains, (np.stack([STICKY, STICKY[::-1]]),), "filtered"),
    "left to right": (chains, (ONWARD,), "filtered"),
    "change point": (change, (lambda z: jnp.where(z > T, 2, 0.5),), "running sums"),
    "two comparisons": (change, (lambda z: 2.0 * (z > T) + 0.5 * (T - z >= 0),), "running sums"),
    "in a table": (change, (lambda z: jnp.ravel(z > T.reshape(2, 3)) * 2.0,), "running sums"),
    "a ramp": (change, (lambda z: jnp.where(z > T, 0, T - z),), "unknown, enumerated"),
    "a sweep": (dense, (), "enumerated"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_normaliser_and_the_draws_match_enumeration(name, x64):
    function, arguments, method = CASES[name]
    model = ppl.Model(function, *arguments)
    site, conditional = model.target.sites["z"], derive(model.target, ["z"])
    assert method in conditional.description
    low, high = (
        int(f(bound.value)) for f, bound in zip((np.min, np.max), site.support.bounds, strict=True)
    )
    states = np.array(list(itertools.product(range(low, high + 1), repeat=site.value.size)))
    joints = np.asarray(jax.jit(jax.vmap(model.log_joint))({"z": states.reshape(-1, *site.shape)}))
    normaliser = float(jax.jit(lambda: conditional.log_normaliser(Point({})))())
    assert normaliser == pytest.approx(special.logsumexp(joints))
    z, weights = fit(model, Gibbs("z"))["z"].reshape(4, 4000, -1), special.softmax(joints)
    moments, expected = (np.concatenate([x, x * np.roll(x, 1, -1)], -1) for x in (z, states))
    varies = moments.std((0, 1)) > 0.1
    assert_expectation(moments[..., varies], (weights @ expected)[varies])
    np.testing.assert_allclose(
        moments.mean((0, 1))[~varies], (weights @ expected)[~varies], atol=0.01
    )


def test_a_state_that_underflows_can_still_win(x64):
    y = np.repeat([2.0, 0.0], [1000, 3000])

    def model():
        z = ppl.sample("z", dist.MarkovChain([1, 0], [[0.999, 0.001], [0, 1]]), shape=len(y))
        ppl.sample("y", dist.Normal(2.0 * z, 1), obs=y)

    normaliser = jax.jit(lambda: derive(ppl.Model(model).target, ["z"]).log_normaliser(Point({})))()
    assert float(normaliser) == pytest.approx(
        stats.norm.logpdf(y).sum() + 3999 * np.log(0.999), abs=0.01
    )


def test_a_change_point_and_labels_cost_in_proportion_to_the_rows(x64):
    def series(n):
        z = ppl.sample("z", dist.DiscreteUniform(0, n))
        ppl.sample("y", dist.Poisson(jnp.where(np.arange(n) < z, 1, 2)), obs=np.ones(n))

    few, many = (derive(ppl.Model(series, n).target, ["z"]).cost for n in (1000, 10_000))
    assert many < 11 * few


def test_a_hidden_markov_model_is_summed_out_and_matches_quadrature():
    def model():
        stay = ppl.sample("stay", dist.Beta(2, 2))
        moves = jnp.array([[stay, 1 - stay], [1 - stay, stay]])
        z = ppl.sample("z", dist.MarkovChain([0.5, 0.5], moves), shape=6)
        ppl.sample("y", dist.Normal(2.0 * z, 0.7), obs=Y)

    paths = np.array(list(itertools.product([0, 1], repeat=6)))
    stays = (np.diff(paths) == 0).sum(1)
    weights = special.softmax(
        special.betaln(2 + stays, 7 - stays) + stats.norm(2 * paths, 0.7).logpdf(Y).sum(1)
    )
    draws = fit(ppl.Model(model))
    assert repr(draws.plan) == "Collapsed(Independence('stay'), over=['z'])"
    assert_expectation(draws["stay"], weights @ (2 + stays) / 9)
    assert_expectation(draws["z"], weights @ paths)


@pytest.mark.parametrize("kernel", [None, Collapsed(Gibbs("included"), over="beta")], ids=repr)
def test_indicators_under_a_vague_slab_match_enumeration(kernel):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 9))
    y = X[:, :3] @ [0.9, 0.6, -0.5] + rng.normal(size=30)

    def model():
        included = ppl.sample("included", dist.Bernoulli(0.8), shape=9)
        beta = ppl.sample("beta", dist.Normal(0, 30), shape=9)
        ppl.sample("y", dist.Normal(X @ (included * beta), 1), obs=y)

    sets = np.array(list(itertools.product([0, 1], repeat=9)))
    evidence = [
        stats.multivariate_normal(cov=np.eye(30) + 900 * X * s @ X.T).logpdf(y) for s in sets
    ]
    draws = fit(ppl.Model(model), kernel=kernel)
    assert kernel or "Paired('included', over='beta')" in repr(draws.plan)
    assert_expectation(
        draws["included"].sum(-1), special.softmax(evidence + sets.sum(1) * np.log(4)) @ sets.sum(1)
    )


def test_an_impossible_start_is_avoided():
    y = np.repeat([1, 0], 30)

    def model():
        ppl.sample("y", dist.Binomial(3, ppl.sample("z", dist.Bernoulli(0.5), shape=60) / 2), obs=y)

    z = fit(ppl.Model(model))["z"]
    assert np.all(z[..., :30] == 1)
    assert_expectation(z[..., 30:].mean(-1), 1 / 9)


def test_a_start_that_needs_some_elements_high_and_others_low():
    y = np.tile([1, 0], 30)

    def model():
        ppl.sample("y", dist.Bernoulli(ppl.sample("z", dist.Bernoulli(0.5), shape=60)), obs=y)

    assert np.all(fit(ppl.Model(model), draws=100)["z"] == y)


def test_counts_have_no_cap():
    def model():
        n = ppl.sample("n", dist.Poisson([5, 5000]))
        ppl.sample("seen", dist.Binomial(n, 0.3), obs=[9, 1400])

    assert_moments(fit(ppl.Model(model))["n"] - [9, 1400], np.array([3.5, 3500]), [3.5, 3500])


@pytest.mark.parametrize("kernel", [None, Gibbs("z")], ids=["summed out", "alternating"])
def test_label_switching_is_named(kernel):
    y = np.repeat([-2, 2], 20) + np.random.default_rng(0).normal(size=40) / 2

    def model():
        z = ppl.sample("z", dist.Bernoulli(0.5), shape=40)
        ppl.sample("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 3), shape=2)[z], 0.5), obs=y)

    with pytest.warns(ppl.ConvergenceWarning, match="label switching.*`mu`.*`Ordered`"):
        draws = fit(ppl.Model(model), kernel, chains=8, draws=500)
    means = np.array([y[:20].sum(), y[20:].sum()]) * 4 / (80 + 1 / 9)
    assert_expectation(np.sort(draws["mu"], -1), means)


def test_switching_is_recognised_from_the_labels_alone():
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=200)

    def noisy(labels):
        return np.where(rng.random((100, 200)) < 0.3, rng.integers(3, size=(100, 200)), labels)

    for other, expected in [((groups + 1) % 3, ["z"]), (groups, []), (groups[::-1], [])]:
        assert switched_sites({"z": np.stack([noisy(groups), noisy(other)])}) == expected


def test_many_similar_elements_with_heavy_tails_are_not_switched_labels():
    scales = abs(np.random.default_rng(0).standard_cauchy((4, 200, 300))).clip(0, 30)
    scales[1, :20, 0] = 400
    assert not switched_sites({"scales": scales})


@pytest.mark.thorough
def test_the_poor_local_peaks_of_an_ordered_mixture_raise_no_doubt():
    rng = np.random.default_rng(0)
    groups = rng.choice(3, 600, p=[0.3, 0.5, 0.2])
    y = rng.normal(np.array([-5, 0, 6])[groups], 0.6)

    def model():
        z = ppl.sample(
            "z", dist.Categorical(ppl.sample("w", dist.Dirichlet(np.ones(3)))), shape=600
        )
        mu = ppl.sample("mu", dist.Ordered(dist.Normal(0, 5)), shape=3)
        ppl.sample("y", dist.Normal(mu[z], ppl.sample("s", dist.HalfNormal(2), shape=3)[z]), obs=y)

    draws = fit(ppl.Model(model), draws=1000, keep="w")
    assert draws.converged
    assert_expectation(draws["w"], (np.bincount(groups) + 1) / 603)
