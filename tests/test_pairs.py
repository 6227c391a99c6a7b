"""Every kernel followed by every other, on a model made of small traps.

One compiled `Cycle` holds them all, and two further sites say which two take part.
"""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation

import ppl
from ppl import distributions as dist
from ppl.inference import (
    NUTS,
    Cycle,
    Gibbs,
    Independence,
    Kernel,
    Metropolis,
    RandomWalk,
    Repeat,
    Slice,
    Tempered,
    Whitened,
)
from ppl.inference.kernels.mix import Maybe
from ppl.inference.transition import Transition


def traps():
    for name in ("first", "second"):
        ppl.sample(name, dist.DiscreteUniform(0, 20))
    # A density, gradient or prior that another kernel has made stale.
    a = ppl.sample("a", dist.Normal(2, 1))
    ppl.sample("y", dist.Normal(ppl.sample("b", dist.Normal(a, 1)), 1), obs=-1.0)
    # A support that another latent sets.
    ppl.sample("inner", dist.Uniform(0, ppl.sample("outer", dist.Uniform(0, 1))))
    # A Jacobian or Hastings term.
    ppl.sample("rate", dist.Gamma(3, 1))
    # Values that are not positions.
    ppl.sample("near", dist.Normal(ppl.sample("k", dist.DiscreteUniform(3, 6)), 1), obs=5.0)
    # NaN at a proposal.
    ppl.sample("root", dist.Normal(jnp.sqrt(ppl.sample("x", dist.Normal(0, 1))), 1), obs=1.0)


def faults(sites, d):
    """What is wrong with the draws of each of these sites."""
    assert np.all(d["inner"] < d["outer"])
    expected = {
        "a": [(d["a"], 1), ((d["a"] - 1) ** 2, 2 / 3), ((d["a"] - 1) * d["b"], 1 / 3)],
        "b": [(d["b"], 0), (d["b"] ** 2, 2 / 3)],
        "inner": [(d["outer"], 1 / 2), (d["inner"], 1 / 4)],
        "rate": [(d["rate"], 3), ((d["rate"] - 3) ** 2, 3)],
        "k": [(d["k"] == 3, 0.05763), (d["k"] == 5, 0.42582), (d["k"] == 6, 0.25827)],
        "x": [(d["x"], 0.81873)],
    }
    found = {}
    for site in expected.keys() & sites:
        try:
            for draws, mean in expected[site]:
                assert_expectation(draws[None], mean)
        except AssertionError as error:
            found[site] = str(error)
    return found


PROPOSALS = {
    "a": lambda v: dist.Normal(v["a"] / 2, 1.5),
    "b": lambda v: dist.Normal(v["b"] + 0.3, 1.5),
    "outer": lambda v: dist.Normal(v["outer"], 0.4),
    "inner": lambda v: dist.Exponential(2 / v["outer"]),
    "rate": lambda v: dist.LogNormal(jnp.log(v["rate"]), 1),
    "k": lambda v: dist.Categorical(jnp.arange(8.0) / 28),
    "x": lambda v: dist.Normal(v["x"], 1),
}


class LogUniform(dist.Distribution):
    def __init__(self, low):
        self.low = low

    def log_prob(self, x):
        return -jnp.log(-x * jnp.log(self.low))

    def sample(self, key, shape=()):
        return self.low ** jax.random.uniform(key, shape)


def gibbs(*sites):
    supplied = {
        "outer": lambda v: LogUniform(v["inner"]),
        "inner": lambda v: dist.Uniform(0, v["outer"]),
        "rate": lambda v: dist.Gamma(3, 1),
    }
    return Cycle(*(Gibbs(s, conditional=supplied.get(s)) for s in sites if s != "x"))


def whitened(*sites):
    over = [site for site in sites if site in ("a", "b", "x")]
    return Whitened(Independence(*(site for site in sites if site not in over)), over)


class Own(Kernel):
    def step(self, key, values, log_density):
        noise = jax.random.normal(key, (len(self.sites) + 1,))
        steps = {"k": jnp.round(noise[0]).astype(int), "outer": noise[1] / 4, "inner": noise[1] / 4}
        new = {
            s: values[s] + steps.get(s, 0.7 * e) for s, e in zip(self.sites, noise, strict=False)
        }
        accepted = jax.scipy.stats.norm.logcdf(noise[-1]) < log_density(new) - self.here(
            log_density
        )
        return {s: jnp.where(accepted, new[s], values[s]) for s in self.sites}

    def here(self, log_density):
        return log_density({})


KINDS = {
    "Gibbs": gibbs,
    "RandomWalk": RandomWalk,
    "RandomWalk by element": partial(RandomWalk, elementwise=True),
    "Metropolis": lambda *sites: Cycle(*(Metropolis(s, PROPOSALS[s]) for s in sites)),
    "Independence": Independence,
    "Slice": Slice,
    "NUTS": lambda *sites: NUTS(*(s for s in sites if s != "k")),
    "Tempered": lambda *sites: Tempered(RandomWalk(*sites), [3]),
    "Whitened": whitened,
    "Own": lambda *sites: Repeat(Own(*sites), 4),
}
ROLES = {"first": ("k", "outer", "a", "rate", "x"), "second": ("k", "inner", "b", "rate", "x")}


class When(Kernel, Transition):
    """Runs `kernel` in warm-up, and afterwards only if the site `role` holds `number`."""

    def __init__(self, role, number, kernel):
        super().__init__(*kernel.sites)
        self.role, self.number, self.kernel = role, number, kernel

    def transition(self, target):
        self.inner = self.kernel.transition(target)
        self.updates, self.cost = self.inner.updates, self.inner.cost
        return self

    def advance(self, key, values, tunings, steps, adapting):
        taken = adapting | (values[self.role] == self.number)
        return Maybe(self.inner, taken).advance(key, values, tunings, steps, adapting)


def failing_pairs(kinds):
    parts = {
        role: [When(role, k, kind(*sites)) for k, kind in enumerate(kinds.values())]
        for role, sites in ROLES.items()
    }
    sampler = Cycle(*parts["first"], *parts["second"]).bind(ppl.Model(traps))
    tuned = sampler.warmup(jax.random.key(0), sampler.init(jax.random.key(1)), 3000)

    @jax.jit
    def run(key, roles):
        def step(state, key):
            return sampler.step(key, state)[0], state.values

        start = tuned._replace(values=tuned.values | roles)
        return jax.lax.scan(step, start, jax.random.split(key, 16_000))[1]

    failures, names = {}, list(kinds)
    for seed, (i, j) in enumerate(itertools.product(range(len(kinds)), repeat=2)):
        draws = run(jax.random.key(seed), {"first": np.int64(i), "second": np.int64(j)})
        moved = {*parts["first"][i].sites, *parts["second"][j].sites}
        if found := faults(moved, {name: np.asarray(x)[::4] for name, x in draws.items()}):
            failures[names[i], names[j]] = found
    return failures


def test_an_exact_draw_and_a_walk_in_either_order(x64):
    assert failing_pairs({name: KINDS[name] for name in ("Gibbs", "RandomWalk")}) == {}


@pytest.mark.thorough
def test_every_pair_of_kernels_in_either_order(x64):
    assert failing_pairs(KINDS) == {}


@pytest.mark.thorough
def test_a_density_at_a_stale_value_fails(x64):
    class Stale(Own):
        def here(self, log_density):
            return log_density({"rate": 12.0})

    failures = failing_pairs({"Own": KINDS["Own"], "Stale": Stale})
    assert failures.keys() == {("Own", "Stale"), ("Stale", "Own"), ("Stale", "Stale")}
    assert any("MCSE" in fault for fault in failures["Own", "Stale"].values())
