"""Where chains start."""

import jax
import numpy as np

import ppl
from ppl import distributions as dist
from ppl.inference.starts import find_start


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
