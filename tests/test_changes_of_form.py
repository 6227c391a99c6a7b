"""The covariance form, summed crossed effects and centring, against dense algebra."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments, dense_normal
from jax.flatten_util import ravel_pytree
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.inference import Centred, Gibbs
from ppl.inference.conditionals import derive
from ppl.inference.conditionals.covariance import CovarianceConditional
from ppl.inference.conditionals.gaussian import prove_gaussian
from ppl.inference.kernels.centred import centre
from ppl.model.graph import Point

RNG = np.random.default_rng(0)
X, Y, TIMES = RNG.normal(size=(8, 30)), RNG.normal(size=40), np.linspace(0, 5, 50)


def scales(count=3):
    return ppl.sample("s", dist.HalfNormal(1), shape=count)


def kernel_matrix(s):
    return s[0] ** 2 * jnp.exp(-abs(TIMES[:, None] - TIMES) / s[1])


def wide():
    s, local = scales(), ppl.sample("local", dist.HalfCauchy(1), shape=30)
    tau = ppl.sample("tau", dist.HalfCauchy(1))
    mean = ppl.sample("a", dist.Normal(1, 2)) + X @ ppl.sample("b", dist.Normal(s[1], tau * local))
    ppl.sample("y", dist.Normal(mean[:5], s[0]), obs=Y[:5])
    ppl.sample("w", dist.LogNormal(mean[5:] / tau, s[2]), obs=np.exp(Y[5:8]))


def process():
    s = scales()
    f = ppl.sample("b", dist.MultivariateNormal(s[2], kernel_matrix(s)))
    ppl.sample("y", dist.Normal(ppl.sample("a", dist.Normal()) + f[5:45], s[2]), obs=Y)


def non_centred_process():
    s = scales()
    f = jnp.linalg.cholesky(kernel_matrix(s)) @ ppl.sample("b", dist.Normal(), shape=50)
    ppl.sample("y", dist.Normal(ppl.sample("a", dist.Normal()) + f[5:45], s[2]), obs=Y)


def somewhere(model, seed=0):
    rng = np.random.default_rng(seed)
    return {name: rng.uniform(0.3, 0.9, site.shape) for name, site in model.target.sites.items()}


@pytest.mark.parametrize("function", [wide, process, non_centred_process])
def test_the_covariance_form_is_the_conditional(function, x64):
    model = ppl.Model(function)
    target, values = model.target, somewhere(model)
    conditional = CovarianceConditional(target, *prove_gaussian(target, ["a", "b"]))
    mean, covariance, log_integral = dense_normal(model, ["a", "b"], values)
    others = sum(t.log_density(Point(values)) for t in target.terms if not t.reads & {"a", "b"})
    found = jax.jit(lambda values: conditional.log_normaliser(Point(values)))(values)
    assert found + others == pytest.approx(log_integral, abs=1e-8)

    drawn, info = jax.jit(lambda key: conditional.draw(key, values, {}, 8000))(jax.random.key(0))
    white = np.linalg.solve(
        np.linalg.cholesky(covariance), (np.column_stack([*drawn.values()]) - mean).T
    )
    assert info.accepted.all()
    assert_moments(white.T[None], 0, 1)


def test_a_gaussian_process_takes_the_covariance_form(x64):
    for function in (process, non_centred_process):
        assert isinstance(derive(ppl.Model(function).target, ["a", "b"]), CovarianceConditional)


def test_an_invalid_prior_has_no_integral(x64):
    model = ppl.Model(process)
    conditional, values = derive(model.target, ["a", "b"]), {"s": np.array([0.1, -50, 9])}
    assert np.isnan(jax.jit(lambda values: conditional.log_normaliser(Point(values)))(values))


@pytest.mark.parametrize("centred", [True, False])
def test_one_of_three_crossed_factors_given_the_others(centred, x64):
    g, h, k = RNG.integers([[40], [900], [70]], size=(3, 20_000))
    y, x = RNG.normal(size=(2, 20_000))

    def crossed():
        s, mu = scales(4), ppl.sample("mu", dist.Normal())
        a, b, c = (
            ppl.sample(name, dist.Normal(0, s[j] if centred else 1), shape=n)
            * (1 if centred else s[j])
            for j, (name, n) in enumerate({"a": 40, "b": 900, "c": 70}.items())
        )
        ppl.sample("y", dist.Normal(mu + a[g] + b[h] + x * c[k], s[3]), obs=y)

    model = ppl.Model(crossed)
    target, values = model.target, somewhere(model)
    conditional = derive(target, ["mu", "a"])
    others = sum(t.log_density(Point(values)) for t in target.terms if not t.reads & {"mu", "a"})
    found = jax.jit(lambda values: conditional.log_normaliser(Point(values)))(values)
    assert found + others == pytest.approx(dense_normal(model, ["mu", "a"], values)[2], rel=1e-10)


def test_a_field_on_a_map_with_islands_is_collapsed(x64):
    edges = [[0, 2], [2, 3], [1, 5]]

    def field():
        x = ppl.sample("x", dist.ICAR(edges, ppl.sample("s", dist.HalfNormal(1))), shape=6)
        ppl.sample("y", dist.Normal(x, 0.5), obs=Y[:6])

    links = np.zeros((6, 6))
    links[*np.transpose(edges)] = 1
    spread = np.linalg.pinv(np.diag((links + links.T).sum(0)) - links - links.T)
    expected = stats.multivariate_normal(cov=1.7**2 * spread + np.eye(6) / 4).logpdf(Y[:6])
    found = derive(ppl.Model(field).target, ["x"]).log_normaliser(Point({"s": 1.7}))
    assert found == pytest.approx(expected, abs=1e-9)


def shocks(name="z", shape=40, scale=1.0):
    return ppl.sample(name, dist.Normal(0, scale), shape=shape)


def first_order(s):
    z, drift = shocks(shape=41), ppl.sample("drift", dist.Normal())
    start = s[1] * z[0] / jnp.sqrt(1 + s[0] ** 2)
    return jax.lax.scan(lambda x, e: (drift + s[0] * x + s[1] * e, x), start, z[1:])[1]


def second_order(s):
    def step(past, e):
        return jnp.stack([s[:2] @ past + e, past[0]]), 2 * past[1] + e

    last, path = jax.lax.scan(step, jnp.ones(2), shocks(scale=s[2]))
    return path + last[0]


def local_trend(s):
    def step(state, e):
        level, slope = state[0] + state[1] + s[0] * e[0], state[1] + s[1] * e[1]
        return (level, slope), level

    return jax.lax.scan(step, (shocks("first", ()), 0.0), (shocks(), shocks("w")))[1]


def panel(s):
    return jax.lax.scan(lambda x, e: (s[:2] * x - e, x.sum()), jnp.zeros(2), shocks(shape=(40, 2)))[
        1
    ]


def product(s):
    return s[0] * shocks() * ppl.sample("local", dist.HalfCauchy(1), shape=40) / s[1]


def seen(mean):
    return ppl.Model(lambda: ppl.sample("y", dist.Normal(mean(scales()), 0.5), obs=Y))


@pytest.mark.parametrize("mean", [first_order, second_order, local_trend, panel, product])
def test_centring_is_a_change_of_variables(mean, x64):
    model = seen(mean)
    over = [name for name in "zw" if name in model.target.sites]
    changed, (step,) = centre(model.target, over)

    @jax.jit
    def check(values):
        flat, unravel = ravel_pytree({name: values[name] for name in over})
        slopes = jax.jacfwd(lambda x: ravel_pytree(step.forward(values | unravel(x)))[0])(flat)
        new = values | step.forward(values)
        gap = changed.log_density(new) + jnp.linalg.slogdet(slopes)[1] - model.log_joint(values)
        return gap, ravel_pytree(Point(new).evaluate(step.old))[0] - flat

    for seed in range(2):
        np.testing.assert_allclose(np.hstack(check(somewhere(model, seed))), 0, atol=1e-7)
    assert derive(changed, over).cost < 20 * model.target.cost + 10_000
    assert repr(ppl.plan(model)).startswith("Centred(")


@pytest.mark.parametrize(
    "mean",
    [
        lambda s: jax.lax.scan(lambda x, e: (jnp.tanh(x) + e, x), 0.0, shocks())[1],
        lambda s: jax.lax.scan(lambda x, e: (x * e, x), 1.0, shocks())[1],
        lambda s: jax.lax.scan(lambda x, e: (x + e, x), 0.0, shocks() * (Y > 0))[1],
        lambda s: jax.lax.scan(lambda x, e: (x + e, x[0]), jnp.zeros(2), shocks())[1],
        lambda s: jax.lax.scan(lambda x, e: (x + e, x), (z := shocks())[0], z)[1],
        lambda s: jax.lax.scan(lambda x, e: ((x[0] + x[1], x[1] + e), x[0]), (0.0, 0.0), shocks())[
            1
        ],
        lambda s: jnp.maximum(s[0] - 1, 0) * shocks(),
        lambda s: s[0] * (z := shocks()) + z,
    ],
)
def test_near_misses_are_not_centred(mean):
    with pytest.raises(ppl.ModelError, match="`z` cannot be centred"):
        ppl.plan(seen(mean), Centred(Gibbs("z"), over="z"))


@pytest.mark.thorough
def test_a_recursion_matches_quadrature():
    def path(s):
        return jax.lax.scan(lambda x, e: (0.7 * x + s * e,) * 2, 0.0, shocks())[1]

    def model():
        ppl.sample("y", dist.Normal(path(scales(())), 0.5), obs=Y)

    s, lags = np.linspace(0.01, 3, 300), np.subtract.outer(np.arange(40), np.arange(40))
    response = np.tril(0.7 ** np.abs(lags))
    spreads = s[:, None, None] ** 2 * (response @ response.T) + np.eye(40) / 4
    weights = stats.halfnorm.pdf(s) * [stats.multivariate_normal(cov=c).pdf(Y) for c in spreads]
    weights /= weights.sum()
    fit = ppl.infer(ppl.Model(model), draws=2000, seed=0, progress=False)
    assert_moments(fit["s"], weights @ s, weights @ s**2 - (weights @ s) ** 2)
    assert_expectation(fit["z"], (weights * s) @ np.linalg.solve(spreads, Y) @ response)
