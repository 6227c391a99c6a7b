"""Discrete elements that are coupled along trees, against brute-force enumeration."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation
from scipy import special

import ppl
from ppl import distributions as dist
from ppl.inference.conditionals.forest import forest
from ppl.model.graph import Point

Y = np.array([0.3, 1.9, 2.4, -0.2, 1.1, 0.8, 0.1, 1.4])


def survival(s):
    alive = jnp.ones(2)
    for step, seen in enumerate([[0, 0], [1, 0], [0, 0], [0, 0]]):
        alive = ppl.sample(f"alive {step}", dist.Bernoulli(s * alive))
        ppl.sample(f"seen {step}", dist.Bernoulli(alive * s / 2), obs=seen)


def ragged_trees(s):
    z = ppl.sample("z", dist.DiscreteUniform([0, -1, 0, 1, 0, 0, 2, 0], [1, 1, 0, 2, 2, 1, 3, 1]))
    first, second = np.array([[4, 4, 4, 1, 1, 5], [0, 1, 2, 3, 3, 7]])
    ppl.sample("y", dist.Normal(z[first] - s * z[second], 1), obs=Y[:6])
    ppl.sample("count", dist.Binomial(z[4], s), obs=1)
    ppl.factor("own", jnp.append(z, 1)[1:] * s * Y)


def lagged_emissions(s):
    moves = jnp.array([[s, 1 - s, 0], [0.2, 0.5, 0.3], [0.1, 0.1, 0.8]])
    z = ppl.sample("z", dist.MarkovChain([0.5, 0.3, 0.2], moves), shape=6)
    ppl.sample("y", dist.Normal(z[1:] - s * z[:-1], 1), obs=Y[:5])


def several_states(s):
    moves, state = jnp.array([[s, 1 - s, 0], [0.2, 0.5, 0.3], [0, 0, 1]]), np.array([0, 1])
    for step in range(3):
        state = ppl.sample(f"state {step}", dist.Categorical(moves[state]))
        ppl.sample(f"y {step}", dist.Normal(state, s), obs=Y[step : step + 2])


def build(function):
    return ppl.Model(lambda: function(ppl.sample("s", dist.Beta(1, 1))))


@pytest.mark.parametrize("function", [survival, ragged_trees, lagged_emissions, several_states])
def test_the_normaliser_its_slope_and_the_draws_match_enumeration(function, x64):
    model = build(function)
    sites = list(model.target.sites.values())[1:]
    conditional = forest(model.target, [site.name for site in sites])
    ends = [np.broadcast(*(b.value for b in s.support.bounds), np.zeros(s.shape)) for s in sites]
    ranges = [range(int(low), int(high) + 1) for end in ends for low, high, _ in end]
    states = np.array(list(itertools.product(*ranges)))
    values = dict(zip((s.name for s in sites), np.split(states, len(sites), 1), strict=True))
    joints = jax.jit(jax.vmap(lambda z, s: model.log_joint(z | {"s": s}), (0, None)))
    total, above, below = (special.logsumexp(joints(values, 0.7 + h)) for h in (0, 1e-6, -1e-6))
    found = jax.jit(jax.value_and_grad(lambda s: conditional.log_normaliser(Point({"s": s}))))(0.7)
    np.testing.assert_allclose(found, [total, (above - below) / 2e-6], rtol=1e-6)

    drawn, info = jax.jit(lambda key: conditional.draw(key, {"s": 0.7}, {}, 20_000))(
        jax.random.key(0)
    )
    assert not info.nan.any()
    z = np.hstack([drawn[site.name] for site in sites])
    moments, expected = (
        np.hstack([x, x * np.roll(x, 1, 1), x * np.roll(x, 2, 1)]) for x in (z, states)
    )
    expected, varies = np.exp(joints(values, 0.7) - total) @ expected, moments.std(0) > 0
    assert_expectation(moments[None, :, varies], expected[varies])
    np.testing.assert_allclose(moments[0, ~varies], expected[~varies], atol=1e-3)


@pytest.mark.parametrize(
    "couple", [lambda z: z * jnp.roll(z, 1), lambda z: z[2:] * z[1:-1] * z[:-2]]
)
def test_a_cycle_or_a_triple_is_declined(couple, x64):
    model = build(lambda s: ppl.factor("f", couple(ppl.sample("z", dist.Bernoulli(s), shape=8))))
    assert forest(model.target, ["z"]) is None
