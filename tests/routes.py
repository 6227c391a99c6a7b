"""A small model, with proper priors, for each route through the planner."""

import jax
import jax.numpy as jnp
import numpy as np

from ppl import distributions as dist
from ppl import sample

ROUTES = {}
"""For each name: the model of 48 outcomes `y`, and a pattern that its plan must match."""
ROWS = 48
X = np.random.default_rng(0).normal(size=(ROWS, 24))
TWELVE, PAIRS = np.arange(ROWS) % 12, np.arange(ROWS) // 2


def route(plan):
    def register(model):
        ROUTES[model.__name__] = model, plan
        return model

    return register


def scale(name, shape=()):
    return sample(name, dist.LogNormal(-0.3, 0.4), shape=shape)


def normal(name, sd=1.0, shape=()):
    return sample(name, dist.Normal(0, sd), shape=shape)


def observe(distribution, y):
    sample("y", distribution, obs=y)


@route(r"Gibbs\('b'\)")
def exact(y):
    observe(dist.Normal(X @ normal("b", shape=24), 1), y)


@route(r"Independence")
def learnt(y):
    observe(dist.Weibull(jnp.exp(X[:, :2] @ normal("b", shape=2)), 1 + scale("k")), y)


@route(r"Collapsed\(Independence.*over=\['a'\]")
def collapsed_normal(y):
    a = normal("a", sample("tau", dist.HalfNormal(1)), 12)
    observe(dist.Normal(a[TWELVE], scale("sigma")), y)


@route(r"Collapsed\(Independence.*over=\['rate'\]")
def collapsed_conjugate(y):
    observe(dist.Poisson(sample("rate", dist.Gamma(1 + scale("k"), 0.5), shape=12)[TWELVE]), y)


@route(r"Collapsed\(Independence.*over=\['z'\]")
def collapsed_labels(y):
    z = sample("z", dist.Bernoulli(sample("share", dist.Beta(2, 2))), shape=ROWS)
    observe(dist.Normal(3 * scale("gap") * z, 1), y)


@route(r"Collapsed\(Independence.*over=\['z'\]")
def collapsed_path(y):
    moves = sample("moves", dist.Dirichlet(np.array([[4, 1], [1, 4]])))
    z = sample("z", dist.MarkovChain(np.full(2, 0.5), moves), shape=ROWS)
    observe(dist.Normal(3 * scale("gap") * z, 1), y)


@route(r"Collapsed\(NUTS.*over=\['rate'\]")
def collapsed_nuts(y):
    observe(dist.Poisson(sample("rate", dist.Gamma(4 * scale("k", 24)[PAIRS], 0.5))), y)


@route(r"Collapsed\(Cycle\(Gibbs\('z'\), Independence")
def indicators(y):
    b = sample("z", dist.Bernoulli(0.5), shape=6) * normal("b", 0.5, 6)
    observe(dist.Normal(X[:, :6] @ b, scale("sigma")), y)


@route(r"Cycle.*Slice\('n'")
def counts(y):
    n = sample("n", dist.Poisson(sample("rate", dist.Gamma(8, 1))), shape=12)
    observe(dist.Binomial(n[TWELVE], 0.5), y)


@route(r"Whitened\(Independence\('tau'\)")
def whitened(y):
    a = normal("a", sample("tau", dist.HalfNormal(1)), 12)
    observe(dist.Poisson(jnp.exp(normal("level") + a[TWELVE])), y)


@route(r"Cycle.*Independence\('sigma', elementwise=True")
def group_scales(y):
    observe(dist.Normal(normal("a", scale("tau"), 24)[PAIRS], scale("sigma", 24)[PAIRS]), y)


@route(r"Cycle.*Paired\('local'.*Shift")
def local_scales(y):
    b = normal("b", scale("tau") * sample("local", dist.HalfNormal(1), shape=24), 24)
    observe(dist.Normal(X @ b, 1), y)


@route(r"Cycle\(.*'ability'.*'slope'")
def product(y):
    slope = sample("slope", dist.Normal(1, 0.25), shape=24)
    observe(dist.Normal(normal("ability", shape=24)[PAIRS] * slope[np.arange(ROWS) % 24], 1), y)


@route(r"ScaleMixture")
def lasso(y):
    observe(dist.Normal(X @ sample("b", dist.Laplace(0, scale("tau")), shape=24), 2), y)


@route(r"Centred")
def recursion(y):
    keep, shocks = sample("keep", dist.Beta(4, 2)), scale("sd") * normal("shocks", shape=ROWS)
    observe(dist.Normal(jax.lax.scan(lambda x, e: (keep * x + e,) * 2, 0.0, shocks)[1], 1), y)


@route(r"Cycle.*NonCentred")
def spikes(y):
    b = normal("b", jnp.where(sample("slab", dist.Bernoulli(0.5), shape=3), 0.3, 1e-4), 3)
    observe(dist.Poisson(jnp.exp(X[:, :3] @ b)), y)


@route(r"Cycle\(Slice\('utility'")
def threshold(y):
    observe(dist.Bernoulli(sample("utility", dist.Normal(normal("m", 0.5), 1), shape=ROWS) > 0), y)


@route(r"Simulated")
def predictions(y):
    rate = sample("rate", dist.Gamma(4, 1))
    observe(dist.Poisson(rate), y)
    sample("next", dist.Poisson(rate), shape=3)


@route(r"NUTS")
def nuts(y):
    observe(dist.Weibull(scale("life", 24)[PAIRS], 1 + scale("k")), y)
