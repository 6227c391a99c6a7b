"""`check_kernel` passes valid kernels, and names the site of a planted fault."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference import (
    HMC,
    NUTS,
    Collapsed,
    Cycle,
    Gibbs,
    Independence,
    Kernel,
    Metropolis,
    Mix,
    NonCentred,
    RandomWalk,
    Repeat,
    Shift,
    Slice,
    Tempered,
    Whitened,
)
from ppl.inference.conditionals.surrogate import Surrogate
from ppl.testing import check_kernel


def two_parts():
    ppl.sample("rate", dist.Exponential(0.5), shape=2)
    m = ppl.sample("m", dist.Normal(0, 1))
    k = ppl.sample("k", dist.DiscreteUniform(-1, 2))
    ppl.sample("y", dist.Normal(m + k, 1), obs=1.0)


MODEL = ppl.Model(two_parts)


def conditional(error):
    return Gibbs("m", conditional=lambda v: dist.Normal((1 - v["k"]) / 2, error * 0.5**0.5))


class Multiplying(Kernel):
    """Proposes `x exp(e)`, whose Hastings term (or Jacobian) is `x' / x` to the power 1."""

    def __init__(self, site, power):
        super().__init__(site)
        self.power = power

    def step(self, key, values, log_density):
        (site,), (move_key, accept_key) = self.sites, jax.random.split(key)
        stretch = 0.3 * jax.random.normal(move_key, values[site].shape)
        new = {site: values[site] * jnp.exp(stretch)}
        log_ratio = log_density(new) - log_density({}) + self.power * stretch.sum()
        accepted = jnp.log(jax.random.uniform(accept_key)) < log_ratio
        return {site: jnp.where(accepted, new[site], values[site])}


class Changing(Kernel):
    def __init__(self, site, change):
        super().__init__(site)
        self.change = change

    def step(self, key, values, log_density):
        return {site: self.change(values[site]) for site in self.sites}


def thorough(*kernels):
    return [pytest.param(kernel, marks=pytest.mark.thorough) for kernel in kernels]


@pytest.mark.parametrize(
    "kernel",
    [
        Cycle(conditional(1), Multiplying("rate", 1), Gibbs("k")),
        Cycle(RandomWalk("m", "k"), Metropolis("rate", lambda v: dist.Exponential(1 / v["rate"]))),
        Cycle(Independence("m"), Independence("rate", "k", elementwise=True)),
        Mix(Slice("m", "k"), Independence("rate", proposal=dist.Exponential(0.3))),
        *thorough(
            Collapsed(NUTS("m", "rate"), over="k"),
            HMC("m", "rate"),
            Tempered(Repeat(RandomWalk("m", "k", elementwise=True), 2)),
        ),
    ],
    ids=repr,
)
def test_a_valid_kernel_passes(kernel, capsys):
    check_kernel(MODEL, kernel)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (Multiplying("rate", 0), "`rate` is not left invariant"),
        (Multiplying("rate", -1), "`rate` is not left invariant"),
        (conditional(1.1), "`m` is not left invariant"),
        (conditional(0.9), "`m` is not left invariant"),
        (Changing("m", lambda x: jnp.log(jnp.exp(x))), "`m` never moves"),
        (Changing("rate", lambda x: -x), "`rate` is moved to where"),
    ],
    ids=["no Hastings term", "inverted", "wide", "narrow", "still", "outside"],
)
def test_a_planted_fault_is_caught(kernel, message):
    with pytest.raises(AssertionError, match=message):
        check_kernel(MODEL, kernel)


def test_a_bare_density_is_compared_with_another_sampler(capsys):
    def log_density(v):
        return jnp.where(v["x"] > 0, 2 * jnp.log(v["x"]) - v["x"], -jnp.inf)

    model = ppl.Model.from_log_density(log_density, {"x": 1.0})
    check_kernel(model, Multiplying("x", 1))
    assert "independent sampler" in capsys.readouterr().out
    with pytest.raises(AssertionError, match=r"(?s)`x` is not left.*independent sampler"):
        check_kernel(model, Multiplying("x", 0))


def counts():
    s = ppl.sample("s", dist.Gamma(4, 4))
    m = ppl.sample("m", dist.Normal(0, 1))
    k = ppl.sample("k", dist.DiscreteUniform(0, 2))
    u = ppl.sample("u", dist.Normal(0, s), shape=2)
    ppl.sample("z", dist.Normal(m + s, 1), obs=1.0)
    ppl.sample("y", dist.Poisson(jnp.exp(u + k / 2)), obs=np.array([0, 3]))


COUNTS = ppl.Model(counts)
WHITENED = Whitened(Independence("s"), over="u")
NON_CENTRED = NonCentred(RandomWalk("s"), over="u")


@pytest.mark.parametrize(
    "kernel",
    [
        Whitened(None, over="u"),
        Cycle(NON_CENTRED, Shift("s", "m", against="u")),
        *thorough(
            WHITENED,
            Whitened(Mix(NUTS("s", "m"), Cycle(Gibbs("k"), Repeat(Slice("s"), 2))), over="u"),
            Whitened(Collapsed(Independence("s"), over="m"), over="u"),
            Whitened(Tempered(RandomWalk("s", "k"), [3]), over="u"),
            Cycle(Mix(Repeat(WHITENED, 2), Gibbs("k")), Gibbs("m")),
            Collapsed(WHITENED, over="m"),
            Tempered(WHITENED, [3]),
            Tempered(Cycle(NON_CENTRED, RandomWalk("u")), [3]),
            Collapsed(NON_CENTRED, over="m"),
        ),
    ],
    ids=repr,
)
def test_a_kernel_that_changes_variables_passes(kernel):
    check_kernel(COUNTS, kernel)


def test_tempering_refuses_to_leave_behind_a_site_that_its_kernel_carries():
    with pytest.raises(ppl.ModelError, match="kernel for `u` inside"):
        check_kernel(COUNTS, Tempered(NON_CENTRED, [3]))


@pytest.mark.thorough
def test_whitening_without_its_jacobian_is_caught(monkeypatch):
    def log_density(self, whitening, *rest, right=Surrogate.log_density):
        return right(self, whitening._replace(log_volume=0.0), *rest)

    monkeypatch.setattr(Surrogate, "log_density", log_density)
    with pytest.raises(AssertionError, match="`s` is not left invariant"):
        check_kernel(ppl.Model(counts), WHITENED)
