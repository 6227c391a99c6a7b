"""Where chains start."""

import jax
import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference.starts import find_start
from ppl.model.coordinates import Coordinates


def test_counts_are_raised_to_cover_the_data_while_their_rate_stays_near(x64):
    def model():
        rate, p = ppl.sample("rate", dist.Gamma(1, 0.1)), ppl.sample("p", dist.Beta(1, 1))
        ppl.sample("y", dist.Binomial(ppl.sample("n", dist.Poisson(rate), shape=50), p), obs=y)

    y, keys = np.arange(50) % 12, jax.random.split(jax.random.key(0), 20)
    target = ppl.Model(model).target
    values, terms = jax.jit(jax.vmap(lambda key: find_start(key, target, {})))(keys)
    assert np.isfinite(terms).all()
    assert np.max(values["rate"]) < 3
    assert np.max(values["n"]) < 40


@pytest.mark.parametrize(
    "prior",
    [
        dist.Uniform(0, 1000),
        dist.Dirichlet(np.ones(2)),
        dist.Truncated(dist.Normal(), low=1.0),
        dist.Truncated(dist.Normal(), high=1.0),
        dist.Exponential(1),
    ],
    ids=repr,
)
def test_a_chain_far_from_the_mode_cannot_jump_on_to_a_bound(prior, x64):
    coordinates = Coordinates(ppl.Model(lambda: ppl.sample("x", prior)).target, ["x"])
    for free in (-2000.0, -60.0, 60.0, 2000.0):
        density, block = coordinates.evaluate(np.array([free]), {})
        assert np.isfinite(coordinates.pack(block)).all() or not density > -1e29
