"""Dependence by element, and the kernels that rest on it."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import special

import ppl
from ppl import distributions as dist
from ppl.analysis.dependence import Dependence
from ppl.analysis.pieces import Pieces
from ppl.inference import Cycle, Gibbs, Independence, Metropolis, RandomWalk, Slice
from ppl.model import graph

BAND = np.eye(6) + np.eye(6, k=1)
GROUPS = np.array([0, 0, 2, 2, 1, 5])
TIGHT = {
    "steps": lambda x: jnp.where(x > 0, jnp.floor(9 * x), 2 * x),
    "custom derivative": lambda x: jax.nn.softplus(x) * x[0],
    "index": lambda x: x[GROUPS] + jnp.roll(x, 1),
    "latent index": lambda x: jnp.arange(60.0).reshape(20, 3)[(x * 4).astype(int) + 10],
    "integers": lambda x: jnp.pad(jnp.take((99 * x).astype(int), GROUPS), 1, constant_values=3),
    "reduction": lambda x: jax.nn.logsumexp(x.reshape(2, 3), axis=0),
    "zeros in a matrix": lambda x: BAND @ x,
    "batched product": lambda x: jnp.einsum("bi,bj->bij", x.reshape(3, 2), x.reshape(3, 2)),
    "scatter": lambda x: jnp.zeros(6).at[GROUPS].add(x).at[3].set(x[1]),
    "transpose": lambda x: jnp.concatenate([x.reshape(2, 3).T.ravel(), x[::-2]]),
    "no rule": lambda x: jnp.sort(x),
}
LOOSE = {
    "NaN through a zero": lambda x: BAND @ jnp.sqrt(x),
    "latent table": lambda x: x[(x[:2] > 0).astype(int)],
    "scan": lambda x: jax.lax.scan(lambda c, v: (c + v, c), 0.0, x[1:])[1],
}


def traced(function):
    return graph.trace(lambda: (function(x := graph.latent("x", (6,), float)), x))[0]


def seen_dependence(function):
    """Which results change when one element does, over many points."""
    points, others = np.random.default_rng(0).normal(size=(2, 200, 1, 6))
    changed = np.where(np.eye(6, dtype=bool), others, points)
    evaluate = jax.jit(jax.vmap(jax.vmap(lambda x: jnp.ravel(function(x)))))
    before, after = evaluate(np.broadcast_to(points, changed.shape)), evaluate(changed)
    return ~np.isclose(before, after, 0, 0, equal_nan=True).all(0).T


@pytest.mark.parametrize("name", TIGHT | LOOSE)
def test_proved_dependence_covers_all_that_is_seen(name, x64):
    result, source = traced(function := (TIGHT | LOOSE)[name])
    proved, seen = Dependence(source)(result).toarray(), seen_dependence(function)
    assert np.all(proved >= seen)
    assert name in LOOSE or np.all(proved == seen)


@pytest.mark.parametrize(
    ("total", "colours"),
    [
        (lambda x: -jnp.sum(x**2) / 3 + 2 * jnp.mean(jnp.exp(x) + 1), 1),
        (lambda x: 0.3 * (x[1:] @ x[:-1]) - jnp.sum(x > 0), 2),
        (lambda x: jnp.sum((9 * x).astype(int)[1:] * (9 * x).astype(int)[:-1]) * 0.5, 2),
        (lambda x: jnp.sum(x) ** 2, 6),
        (lambda x: jnp.sum(x).astype(int) * 1.0, 6),
    ],
)
def test_a_colours_pieces_add_up_to_the_change_in_the_total(total, colours, x64):
    result, source = traced(total)
    pieces = Pieces([result], source)
    found, add_up = pieces.colours(), pieces.totals(np.arange(6))
    assert found.max() + 1 == colours
    x, y = 3 * np.random.default_rng(0).normal(size=(2, 6))
    local = jax.jit(lambda x: (add_up(graph.Point({"x": x})).sums, total(x)))
    for colour in range(colours):
        gains = (local(np.where(found == colour, y, x))[0] - local(x)[0])[found == colour]
        for element, gain in zip(np.flatnonzero(found == colour), gains, strict=True):
            alone = np.where(np.arange(6) == element, y, x)
            assert gain == pytest.approx(float(local(alone)[1] - local(x)[1]), abs=1e-9)


def fit(model, kernel=None):
    return ppl.infer(model, kernel, draws=5000, seed=0, progress=False)


@pytest.mark.parametrize(
    "kernel",
    [
        Gibbs("x", elementwise=True),
        RandomWalk("x", elementwise=True),
        Independence("x", elementwise=True),
        Slice("x", elementwise=True),
        Metropolis("x", lambda v: dist.Normal(v["x"][::-1], 1.5), elementwise=True),
    ],
    ids=repr,
)
def test_coupled_elements_take_turns(kernel):
    precision = 2 * np.eye(5) - 0.8 * (np.eye(5, k=1) + np.eye(5, k=-1))
    model = ppl.Model(
        lambda: ppl.sample("x", dist.MultivariateNormal(1, precision_matrix=precision))
    )
    x, covariance = fit(model, kernel)["x"], np.linalg.inv(precision)
    assert_moments(x, 1, np.diag(covariance))
    assert_expectation((x[..., :1] - 1) * (x - 1), covariance[0])


def test_a_thousand_independent_elements_are_accepted_one_by_one():
    scales = np.geomspace(1e-3, 1e3, 1000)
    model = ppl.Model(lambda: ppl.sample("x", dist.Laplace(0, scales)))
    draws = fit(model, RandomWalk("x", elementwise=True))
    assert next(iter(draws.stats.values()))["acceptance_rate"] == pytest.approx(0.44, abs=0.02)
    assert_moments((draws["x"] / scales)[..., ::111], 0, 2)


def spins(size):
    s = 2 * ppl.sample("z", dist.Bernoulli(0.6), shape=(size, 3)) - 1
    ppl.factor("bonds", 0.3 * (jnp.sum(s[1:] * s[:-1]) + jnp.sum(s[:, 1:] * s[:, :-1])))


def spin_conditional(values):
    s = jnp.pad(2 * values["z"] - 1, 1)
    field = s[2:, 1:-1] + s[:-2, 1:-1] + s[1:-1, 2:] + s[1:-1, :-2]
    return dist.Bernoulli(logits=special.logit(0.6) + 0.6 * field)


@pytest.mark.parametrize(
    ("size", "kernel"),
    [(2, None), (4, None), (4, Cycle(Gibbs("z", conditional=spin_conditional, elementwise=True)))],
    ids=["jointly", "by colour", "supplied"],
)
def test_a_discrete_field_matches_enumeration(size, kernel, x64):
    model = ppl.Model(spins, size)
    states = np.array(list(itertools.product([0, 1], repeat=3 * size))).reshape(-1, size, 3)
    weights = special.softmax(jax.jit(jax.vmap(model.log_joint))({"z": states}))
    z = fit(model, kernel)["z"]
    assert_expectation(z * z[..., :1, :1], np.tensordot(weights, states * states[:, :1, :1], 1))


def test_the_conditional_of_a_discrete_site_holds_values_and_does_not_underflow():
    def model():
        ppl.sample("y", dist.Normal(ppl.sample("k", dist.DiscreteUniform(3, 6)), 1), obs=5.0)
        z = ppl.sample("z", dist.Bernoulli(0.5))
        ppl.sample("many", dist.Normal(z, 1), obs=np.full(2000, 0.5005))

    k, z = (ppl.Model(model).conditional(name, {}) for name in "kz")
    expected = [0, 0.05763, 0.25827, 0.42582, 0.25827]
    np.testing.assert_allclose(np.exp(k.log_prob(np.arange(2, 7))), expected, atol=1e-5)
    assert z.mean == pytest.approx(0.73106, abs=1e-5)
