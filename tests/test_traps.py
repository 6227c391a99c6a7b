"""Discrete elements that cannot move are told from those that are certain."""

import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference import Cycle, Gibbs, Slice
from ppl.inference.frozen import frozen_doubt
from ppl.inference.kernels.non_centred import NonCentred
from ppl.inference.spikes import find_spikes
from ppl.inference.thresholds import thresholded
from ppl.model.coordinates import Coordinates
from ppl.model.program import Program


def fit(model, kernel=None, draws=4000):
    return ppl.infer(ppl.Model(model), kernel, draws=draws, seed=0, progress=False)


def constrained(holds):
    def model():
        z = ppl.sample("z", dist.Bernoulli(0.5), shape=40)
        ppl.factor("neighbours", 0.1 * (z[1:] == z[:-1]))
        for number, test in enumerate(holds(z)):
            ppl.factor(f"constraint {number}", jnp.where(test, 0, -jnp.inf))

    return model


def test_elements_that_a_constraint_ties_together_are_reported():
    with pytest.warns(ppl.ConvergenceWarning, match="cannot move 20 elements of `z`"):
        assert not fit(constrained(lambda z: [z[:10] == z[10:20]])).converged


CONSTRAINTS = {
    "alive until last seen": (lambda z: [z[1:] <= z[:-1], z[12] == 1], 0),
    "both needed": (lambda z: [z[:5] * z[5:10] == 1], 0),
    "tied to a known one": (lambda z: [z[:10] == z[10:20], z[:7] == 1], 6),
    "all or none": (lambda z: [z[:30].sum() % 30 == 0], 30),
    "read by all": (lambda z: [z.sum() > 3, z[0] == 1, z[1] == z[2]], 2),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_elements_that_are_forced_or_can_be_reached_are_not_frozen(name, x64):
    holds, frozen = CONSTRAINTS[name]
    coordinates = Coordinates(ppl.Model(constrained(holds)).target, ["z"])
    doubt = frozen_doubt(coordinates, {"z": np.ones(40, int)}, Program)
    assert f"move {frozen} elements" in doubt if frozen else not doubt


COUNTS = np.array([0, 3, 6])


def spike_and_slab():
    slab = ppl.sample("slab", dist.Bernoulli(0.5), shape=3)
    b = ppl.sample("b", dist.Normal(0.2 * slab, jnp.where(slab, 1, 1e-6)))
    ppl.sample("y", dist.Poisson(2 * jnp.exp(b)), obs=COUNTS)


def assert_spike_and_slab(draws):
    b = np.linspace(-8, 8, 4001)[:, None]
    slab = stats.norm.pdf(b, 0.2) * stats.poisson.pmf(COUNTS, 2 * np.exp(b)) * (b[1] - b[0])
    evidence = slab.sum(0) + stats.poisson.pmf(COUNTS, 2)
    assert_expectation(draws["slab"], slab.sum(0) / evidence)
    assert_expectation(draws["b"], (b * slab).sum(0) / evidence)


@pytest.mark.thorough
def test_a_choice_carries_its_non_centred_site_into_a_spike():
    moves = Cycle(Gibbs("slab"), Slice("b", elementwise=True))
    assert_spike_and_slab(fit(spike_and_slab, NonCentred(moves, over="b")))


@pytest.mark.parametrize(
    ("prior", "found"),
    [
        (lambda z, s: dist.Laplace(0, s * jnp.array([1e-3, 1])[z]), True),
        (lambda z, s: dist.HalfNormal(jnp.where(z, s, 1e-3)), True),
        (lambda z, s: dist.Normal(z, 0.01), True),
        (lambda z, s: dist.Normal(z, 1 + z * s), False),
        (lambda z, s: dist.Normal(0, 1e-6 * s), False),
    ],
)
def test_a_spike_is_found_in_the_scale_or_the_location(prior, found, x64):
    def model():
        z, s = ppl.sample("z", dist.Bernoulli(0.5), shape=3), ppl.sample("s", dist.HalfNormal(1))
        ppl.sample("b", prior(z, s), shape=3)

    expected = (["b"], ["z"]) if found else ([], [])
    assert find_spikes(ppl.Model(model).target, ["z", "s", "b"]) == expected


CHOICES = np.arange(40) % 4 > 0


def probit():
    utility = ppl.sample("utility", dist.Normal(ppl.sample("m", dist.Normal(0, 1)), 1), shape=40)
    ppl.sample("y", dist.Bernoulli(utility > 0), obs=CHOICES)


def test_only_a_site_that_is_just_compared_is_thresholded(x64):
    assert thresholded(ppl.Model(probit).target, ["m", "utility"]) == ["utility"]


def test_the_default_plan_finds_a_spike():
    assert_spike_and_slab(fit(spike_and_slab))


@pytest.mark.thorough
def test_the_default_plan_moves_between_spikes_of_a_normal_block():
    y = np.linspace(-1, 3, 4)

    def model():
        z = ppl.sample("z", dist.Categorical([0.2, 0.3, 0.5]), shape=4)
        ppl.sample("y", dist.Normal(ppl.sample("b", dist.Normal(z, 1e-3)), 1), obs=y)

    weights = [0.2, 0.3, 0.5] * stats.norm.pdf(y[:, None], np.arange(3), np.hypot(1, 1e-3))
    assert_expectation(fit(model)["z"], weights @ np.arange(3) / weights.sum(1))


@pytest.mark.thorough
def test_the_default_plan_samples_latent_utilities():
    m = np.linspace(-3, 3, 2001)
    weights = stats.norm.pdf(m) * stats.norm.cdf(m) ** 30 * stats.norm.sf(m) ** 10
    assert_expectation(fit(probit)["m"], weights @ m / weights.sum())
