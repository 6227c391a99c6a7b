"""The learnt proposal: its density is that of its draws, and it reaches into every tail."""

import jax
import numpy as np
import pytest
from exact import assert_expectation
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference.kernels.t_mixture import TMixture


@pytest.mark.parametrize("size", [1, 2, 5, 8])
def test_the_density_is_that_of_the_draws(size, x64):
    """Importance weights for two different normals have one mean, the density's constant."""
    rng, count = np.random.default_rng(0), 100_000
    draws = rng.gamma(3, size=(2000, size))
    mixture = TMixture.fit(draws, np.eye(size) * 3**0.5, 2000.0)
    noise = rng.normal(size=(size, count)), rng.uniform(size=(mixture.freedom // 2 + 2, count))
    points = np.asarray(jax.jit(mixture.draw)(*noise))
    logs = np.asarray(jax.jit(mixture.log_density)(points))
    near, far = (
        np.exp(stats.norm.logpdf(points.T, 3 + shift * np.eye(size)[0], 1.5).sum(1) - logs)
        for shift in (0, 6)
    )
    assert_expectation((near - far).reshape(4, -1), 0)


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(4))
def test_a_tail_that_the_mode_hides_is_found_among_many_unknowns(seed):
    def model():
        r = ppl.sample("r", dist.Gamma(1, 1), shape=3)
        ppl.factor("step", -1.0 * (r < 1))
        ppl.sample("others", dist.Logistic(r.sum() / 100, 1), shape=10)

    kernel = ppl.inference.Independence("r", "others")
    r = ppl.infer(ppl.Model(model), kernel, draws=3000, seed=seed, progress=False)["r"]
    assert_expectation(r < 0.2, -np.expm1(-0.2) / (2 - np.exp(-1)))
