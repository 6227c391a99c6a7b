"""Blocks under likelihoods and priors that are not normal, against quadrature."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from scipy import special, stats

import ppl
from ppl import distributions as dist
from ppl.analysis.predictors import predictors
from ppl.analysis.products import GradientPoint
from ppl.inference import Independence, RandomWalk, Whitened
from ppl.inference.conditionals.surrogate import Surrogate, surrogate
from ppl.model.graph import Point

GROUPS = 12
GROUP = np.arange(3 * GROUPS) % GROUPS
CUTS = np.array([-0.5, 1.0])


class Hyperbolic(dist.Distribution):
    """A family that the library knows nothing of."""

    def __init__(self, loc):
        self.loc = loc

    def density(self, x):
        return -jnp.log(jnp.pi * jnp.cosh(x - self.loc))


def outcomes():
    rng = np.random.default_rng(0)
    return rng.normal(size=GROUPS)[GROUP] + rng.normal(size=len(GROUP))


def ordinal_mass(y, eta):
    edges = np.array([-np.inf, *CUTS, np.inf])
    return np.log(special.expit(edges[y + 1] - eta) - special.expit(edges[y] - eta))


def censored_weibull(y, eta):
    weibull = stats.weibull_min(1.5, scale=np.exp(eta))
    return np.where(y < 3, weibull.logpdf(y), weibull.logsf(3))


# Each family: its distribution, the data as a function of real outcomes, and SciPy's log density.
FAMILIES = {
    "logit": (
        lambda eta: dist.Bernoulli(logits=eta),
        lambda x: x > 0,
        lambda y, eta: stats.bernoulli.logpmf(y, special.expit(eta)),
    ),
    "probit": (
        lambda eta: dist.Binomial(3, jax.scipy.special.ndtr(eta)),
        lambda x: np.digitize(x, [-1, 0, 1]),
        lambda y, eta: stats.binom.logpmf(y, 3, special.ndtr(eta)),
    ),
    "poisson": (
        lambda eta: dist.Poisson(2 * jnp.exp(eta)),
        lambda x: np.floor(np.exp(x)),
        lambda y, eta: stats.poisson.logpmf(y, 2 * np.exp(eta)),
    ),
    "negative binomial": (
        lambda eta: dist.NegativeBinomial2(jnp.exp(eta), 2.0),
        lambda x: np.floor(np.exp(x)),
        lambda y, eta: stats.nbinom.logpmf(y, 2, 2 / (2 + np.exp(eta))),
    ),
    "student": (
        lambda eta: dist.StudentT(3, eta),
        lambda x: x,
        lambda y, eta: stats.t.logpdf(y, 3, eta),
    ),
    "laplace": (dist.Laplace, lambda x: x, stats.laplace.logpdf),
    "ordinal": (
        lambda eta: dist.OrderedLogistic(eta, CUTS),
        lambda x: np.digitize(x, CUTS),
        ordinal_mass,
    ),
    "survival": (
        lambda eta: dist.Censored(dist.Weibull(jnp.exp(eta), 1.5), high=3.0),
        lambda x: np.minimum(np.exp(x), 3),
        censored_weibull,
    ),
    "own": (Hyperbolic, lambda x: x, stats.hypsecant.logpdf),
}


def multilevel(family, centred=True):
    likelihood, observe, _ = FAMILIES[family]

    def model():
        tau = ppl.sample("tau", dist.HalfNormal(1))
        if centred:
            a = ppl.sample("a", dist.Normal(0, tau), shape=GROUPS)
        else:
            a = ppl.deterministic("a", tau * ppl.sample("z", dist.Normal(), shape=GROUPS))
        ppl.sample("y", likelihood(a[GROUP]), obs=observe(outcomes()))

    return ppl.Model(model)


def assert_exact(fit, family):
    """Given `tau` the groups are independent, so nested quadrature gives the posterior."""
    _, observe, log_density = FAMILIES[family]
    tau, z = np.linspace(0.005, 4, 400), np.linspace(-6, 6, 241)
    a, y = np.multiply.outer(tau, z), observe(outcomes()).reshape(3, GROUPS, 1, 1)
    with np.errstate(all="ignore"):
        joint = np.exp(log_density(y, a).sum(0) - z**2 / 2)
    weights = stats.halfnorm.pdf(tau) * joint.sum(2).prod(0)
    weights /= weights.sum()
    assert_moments(fit["tau"], weights @ tau, weights @ tau**2 - (weights @ tau) ** 2)
    for power in (1, 2):
        assert_expectation(fit["a"] ** power, ((joint * a**power).sum(2) / joint.sum(2)) @ weights)


def sample(model, kernel=None, draws=2500):
    return ppl.infer(model, kernel, draws=draws, seed=0, progress=False)


@pytest.mark.parametrize(
    "family", [pytest.param(f, marks=[pytest.mark.thorough] * (f != "poisson")) for f in FAMILIES]
)
def test_the_default_plan_whitens_any_family(family):
    fit = sample(multilevel(family))
    assert repr(fit.plan) == "Whitened(Independence('tau'), over=['a'])"
    assert_exact(fit, family)


@pytest.mark.thorough
def test_a_non_centred_spelling_and_another_kernel_give_the_same():
    kernel = Whitened(RandomWalk("tau"), over="z")
    assert_exact(sample(multilevel("logit", centred=False), kernel, 6000), "logit")


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
def test_a_lost_jacobian_fails(monkeypatch):
    factorise = Surrogate.factorise
    monkeypatch.setattr(
        Surrogate,
        "factorise",
        lambda *a: (w := factorise(*a))._replace(log_volume=1.5 * w.log_volume),
    )
    with pytest.raises(AssertionError, match="MCSE"):
        assert_exact(sample(multilevel("poisson"), Whitened(Independence("tau"), "a")), "poisson")


def rich():
    """A block with each change of unknowns: deviations, running sums, and a sum to zero."""
    tau = ppl.sample("tau", dist.HalfNormal(1), shape=3)
    a = ppl.sample("a", dist.Normal(ppl.sample("mu", dist.Cauchy()), tau[0]), shape=GROUPS)
    walk = jnp.cumsum(tau[1] * ppl.sample("steps", dist.Normal(), shape=len(GROUP)))
    field = ppl.sample("field", dist.ICAR([[0, 1], [1, 2], [3, 4]], tau[2]), shape=6)
    eta = a[GROUP] + walk + field[GROUP // 2] + ppl.sample("other", dist.HalfNormal(1))
    ppl.sample("y", dist.OrderedLogistic(eta, CUTS * tau[0]), obs=np.digitize(outcomes(), CUTS))


def test_whitening_is_a_bijection_with_the_stated_volume(x64):
    model, rng = ppl.Model(rich), np.random.default_rng(0)
    block = surrogate(model.target, ["mu", "a", "steps", "field"])
    evidence = rng.uniform(0.5, 2, (5, block.rows))
    pseudo, white = block.fit(evidence, block.blank()), rng.normal(size=block.size)

    @jax.jit
    def check(tau):
        others = {"tau": tau, "other": 0.7}
        whitening = block.factorise(others, pseudo.fixed, pseudo.varying)
        values = others | block.colour(whitening, white)
        slopes = jax.jacfwd(lambda z: jnp.hstack(block.colour(whitening, z).values()))(white)
        volume = jnp.linalg.slogdet(slopes.T @ slopes)[1] / 2
        gap = block.log_density(whitening, white, others) - model.log_joint(values) - volume
        priors = jax.scipy.stats.norm.logpdf(tau).sum()
        return block.whiten(whitening, values, pseudo), gap + priors

    first, second = check(np.array([0.3, 1.0, 2.0])), check(np.array([1.5, 0.01, 0.4]))
    np.testing.assert_allclose([first[0], second[0]], [white, white], atol=1e-8)
    np.testing.assert_allclose(first[1], second[1], atol=1e-8)


def test_whitening_inverts_where_a_latent_index_may_pick_an_infinite_predictor(x64):
    def model():
        rows = jnp.where(np.linspace(0, 1, 6) > ppl.sample("t", dist.Uniform(0, 1)), GROUP[:6], 6)
        eta = jnp.append(ppl.sample("u", dist.Normal(), shape=6), -jnp.inf)[rows]
        ppl.sample("y", dist.Poisson(1 + jnp.exp(eta)), obs=np.arange(6))

    block, others = surrogate(ppl.Model(model).target, ["u"]), {"t": 0.5}

    @jax.jit
    def there_and_back(white):
        whitening = block.factorise(others, *block.blank()[2:])
        return block.whiten(whitening, others | block.colour(whitening, white), block.blank())

    np.testing.assert_allclose(there_and_back(np.ones(6)), 1)


@pytest.mark.thorough
def test_a_scale_that_is_independent_of_the_block():
    def model():
        ppl.sample("y", dist.Poisson(jnp.exp(ppl.sample("b", dist.Flat(), shape=25))), obs=[9] * 25)
        ppl.sample("w", dist.Normal(0, ppl.sample("s", dist.LogNormal(0, 1))), obs=0.0)

    fit = sample(ppl.Model(model))
    assert repr(fit.plan) == "Whitened(Independence('s'), over=['b'])"
    assert_moments(np.log(fit["s"]), -1, 1)
    assert_moments(np.exp(fit["b"]), 9, 9)


def test_a_term_is_read_through_one_predictor_where_it_can_be(x64):
    def model():
        eta = ppl.sample("a", dist.Normal(), shape=GROUPS)[GROUP]
        ppl.factor("y", jnp.sum(outcomes() * eta) - jnp.sum(jnp.exp(eta)))

    (found,) = predictors(ppl.Model(model).target.terms[-1].total, ["a"])
    assert found.node.name == "gather"


def test_sparse_products_give_the_graphs_own_gradient(x64):
    rng = np.random.default_rng(0)
    group, design = rng.zipf(1.5, 5000) % 60, rng.normal(size=(5000, 7))

    def model():
        a, b = (ppl.sample(name, dist.Normal(), shape=n) for name, n in (("a", (60, 2)), ("b", 7)))
        ppl.factor("y", jnp.cos(a[group, 0] + a[group][:, 1] ** 2 + design @ b))

    total = ppl.Model(model).target.terms[-1].total
    values = {"a": rng.normal(size=(60, 2)), "b": rng.normal(size=7)}
    plain, fast = (
        jax.jit(jax.grad(lambda v, k=k: k(v)[total]))(values) for k in (Point, GradientPoint)
    )
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-9), plain, fast)


def test_only_unbounded_sites_can_be_whitened():
    with pytest.raises(ppl.NotConjugateError, match="`tau` is bounded"):
        ppl.plan(multilevel("logit"), Whitened(None, over=["a", "tau"]))
    with pytest.raises(ppl.ModelError, match="both whitened and updated"):
        Whitened(RandomWalk("a"), over="a")
