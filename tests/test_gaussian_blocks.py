"""Derived Gaussian conditionals against dense linear algebra on the model's own log joint."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import dense_normal

import ppl
from ppl import distributions as dist
from ppl.analysis import forms
from ppl.inference.conditionals import derive, gaussian_block
from ppl.model.graph import Point
from ppl.model.program import Program

rng = np.random.default_rng(0)
N, J = 24, 6
G, H = rng.integers(J, size=(2, N))
X, W = rng.normal(size=(N, J)), rng.uniform(0.5, 2, N)
Y, T = rng.normal(size=N), np.linspace(0, 3, N)
MASK = rng.random(N) < 0.5
SPD = np.cov(rng.normal(size=(J, 20)))

# Each is affine in `a` (J), `b` (a scalar) and `z` (N), given `s` (positive) and `c` (real).
MEANS = {
    "indexing": lambda a, b, z, s, c: a[G] + b * W - a[H] / 2,
    "one-hot": lambda a, b, z, s, c: np.eye(J)[G] @ a + b,
    "transposed product": lambda a, b, z, s, c: a @ X.T + (X * a).sum(-1) + jnp.dot(X, a * s),
    "einsum": lambda a, b, z, s, c: jnp.einsum(
        "ijk,ik->ji", X.reshape(4, 6, 6), z.reshape(4, 6)
    ).ravel(),
    "non-centred": lambda a, b, z, s, c: (b + s * a)[G] + z * jnp.exp(c),
    "slices": lambda a, b, z, s, c: jnp.concatenate(
        [z[::-2], a[1:4], jnp.tile(a[:3], 2), jnp.stack([b, c, 2.0])]
    ),
    "roll, pad, diff": lambda a, b, z, s, c: (
        jnp.roll(z, 3) + jnp.pad(jnp.diff(a), (9, 10), constant_values=b)
    ),
    "unpacking": lambda a, b, z, s, c: (
        sum(x * T**k / 9 for k, x in enumerate(a)) + jnp.split(z, 2)[1][H]
    ),
    "where": lambda a, b, z, s, c: jnp.where(MASK, a[G], z) + jnp.where(c > T - 1, b, s * z),
    "updates": lambda a, b, z, s, c: z.at[3:9].set(a).at[G].add(b * W).at[np.array([0, 20])].set(c),
    "segment sum": lambda a, b, z, s, c: jax.ops.segment_sum(z, H, J)[G] + jnp.take(a, H),
    "centring": lambda a, b, z, s, c: z - z.mean() + (a - a.mean())[G],
    "cumsum": lambda a, b, z, s, c: b + jnp.cumsum(s * z + c + b),
    "cumsum twice": lambda a, b, z, s, c: jnp.cumsum(jnp.cumsum(z * W) / 9 + a[G]) + jnp.cumsum(z),
    "cumsum of two series": lambda a, b, z, s, c: jnp.cumsum(z + jnp.pad(a, (5, 13)) * 2),
    "cumsum by lanes": lambda a, b, z, s, c: jax.lax.cumsum(
        z.reshape(6, 4), 0, reverse=True
    ).ravel(),
    "cumsum of own scales": lambda a, b, z, s, c: jnp.cumsum(z * jnp.exp(c * T)),
    "cumsum of faint steps": lambda a, b, z, s, c: jnp.cumsum(z * np.logspace(0, -10, N)),
    "masked NaN": lambda a, b, z, s, c: jnp.where(
        MASK, b * jnp.exp(c * np.where(MASK, T, np.nan)), z
    ),
    "dropped update": lambda a, b, z, s, c: jax.lax.scatter_add(
        z, np.array([[21], [3]]), jnp.stack([a, a]), jax.lax.ScatterDimensionNumbers((1,), (), (0,))
    ),
    "convolution": lambda a, b, z, s, c: jnp.convolve(z, W[:3], "same"),
    "solve": lambda a, b, z, s, c: jax.scipy.linalg.solve_triangular(np.tril(SPD), a, lower=True)[
        G
    ],
    "latent design": lambda a, b, z, s, c: jnp.sin(c * X) @ a + (T - c) * b,
    "latent offset": lambda a, b, z, s, c: jnp.tanh(c * T) + s * T + c + a[G],
    "vmap and jit": lambda a, b, z, s, c: jax.vmap(jax.jit(lambda g, x: a[g] + x @ a))(G, X),
}
# Each is a scale for N rows, given `s` (positive) and `u` (J, positive).
SCALES = {
    "known": lambda s, u: W,
    "weighted": lambda s, u: s / np.sqrt(W),
    "weighted variance": lambda s, u: jnp.sqrt(s**2 / W),
    "precision by group": lambda s, u: 1 / jnp.sqrt(u[G] * W),
    "powers": lambda s, u: (u[G] * W) ** -0.5 * (-s * W) ** 2 * jnp.square(u[H]) * u[G] ** -3,
    "sum of variances": lambda s, u: jnp.sqrt(W**2 + s**2 + u[G]),
    "log-linear": lambda s, u: jnp.exp(jnp.log(u)[G] - s * T),
    "two regimes": lambda s, u: jnp.where(MASK, s, jnp.abs(-u[H] * W)),
}


def affine_model(mean, scale):
    s = ppl.sample("s", dist.HalfNormal(1))
    u = ppl.sample("u", dist.Gamma(5, 5), shape=J)
    c = ppl.sample("c", dist.Laplace(0, 1))
    b = ppl.sample("b", dist.Normal(1, 2))
    a = ppl.sample("a", dist.Normal(b / 2, u))
    z = ppl.sample("z", dist.Normal(0, 1), shape=N)
    ppl.sample("y", dist.Normal(mean(a, b, z, s, c), scale(s, u)), obs=Y)


def priors(name):
    s = ppl.sample("s", dist.HalfNormal(1))
    c = ppl.sample("c", dist.Uniform(-1, 1))
    kernel = s * jnp.exp(-((T[:, None] - T) ** 2) * (3 + c)) + 0.1 * np.eye(N)
    pair = jnp.array([[1.0, c], [c, 1.0]]) * s
    families = {
        "flat": lambda: (dist.Flat(), N),
        "walk": lambda: (dist.GaussianRandomWalk(s), N),
        "walks": lambda: (dist.GaussianRandomWalk(s * W[:3]), (3, 8)),
        "autoregression": lambda: (dist.AR(jnp.stack([c, -0.3]), s), N),
        "process": lambda: (dist.MultivariateNormal(c, kernel), N),
        "precision": lambda: (dist.MultivariateNormal(T, precision_matrix=kernel), N),
        "fixed covariance": lambda: (dist.MultivariateNormal(c, SPD), (4, J)),
        "pairs": lambda: (dist.MultivariateNormal(scale_tril=jnp.linalg.cholesky(pair)), (12, 2)),
    }
    family, shape = families[name]()
    x = ppl.sample("x", family, shape=shape).ravel()
    ppl.sample("y", dist.LogNormal(x, s), obs=np.exp(Y))
    ppl.sample("w", dist.MultivariateNormal(x.reshape(12, 2), pair), obs=W.reshape(12, 2))


def random_values(model):
    draw = np.random.default_rng(1).uniform
    with jax.enable_x64(True):
        return {name: draw(0.3, 0.9, site.shape) for name, site in model.target.sites.items()}


def assert_block_is_exact(model, block):
    """The planner's block is `block`, and its normaliser, mean and covariance are right."""
    values = random_values(model)
    mean, covariance, log_integral = dense_normal(model, block, values)
    with jax.enable_x64(True):
        target = model.target
        assert set(gaussian_block(target, target.sites)) == set(block)
        conditional = derive(target, block)
        quadratic = conditional._quadratic
        marginal = target.integrate(block, conditional.log_normaliser, 0)

        def derived(values):
            factor, *_ = quadratic.factorise(quadratic.weights.inputs(Point(values)))
            noise = np.eye(quadratic.size, quadratic.size + 1)
            draws = jax.vmap(lambda z: quadratic.values(factor, z), 1)(noise)
            return marginal.log_density(values), jnp.hstack([draws[name] for name in block])

        found, draws = map(np.asarray, Program(derived, values)(values))
    spread = draws[:-1] - draws[-1]
    np.testing.assert_allclose(found, log_integral, rtol=1e-9)
    np.testing.assert_allclose(draws[-1], mean, atol=1e-8)
    np.testing.assert_allclose(spread.T @ spread, covariance, atol=1e-8)


@pytest.mark.parametrize("name", MEANS)
def test_affine_means(name):
    assert_block_is_exact(ppl.Model(affine_model, MEANS[name], lambda s, u: s), ["b", "a", "z"])


@pytest.mark.parametrize("name", SCALES)
def test_scales(name):
    model = ppl.Model(affine_model, lambda a, b, z, s, c: X @ a + b, SCALES[name])
    assert_block_is_exact(model, ["b", "a", "z"])


@pytest.mark.parametrize(
    "name",
    [
        "flat",
        "walk",
        "walks",
        "autoregression",
        "process",
        "precision",
        "fixed covariance",
        "pairs",
    ],
)
def test_priors(name):
    assert_block_is_exact(ppl.Model(priors, name), ["x"])


@pytest.mark.parametrize("name", ["transposed product", "where", "latent design"])
def test_rows_built_on_demand_in_chunks(name, monkeypatch):
    monkeypatch.setattr(forms, "CHUNK_ENTRIES", 70)
    monkeypatch.setattr(forms, "ALWAYS_STORED", 0)
    model = ppl.Model(affine_model, MEANS[name], SCALES["precision by group"])
    assert_block_is_exact(model, ["b", "a", "z"])


@pytest.mark.parametrize("event_shape", [(N,), (6,), (4, 6)])
def test_zero_sum_block(event_shape):
    shape = (N,) if event_shape == (N,) else (4, 6)
    support = dist.supports.ZeroSum(len(event_shape))

    def constrained():
        s = ppl.sample("s", dist.HalfNormal(1))
        x = ppl.sample("x", dist.ZeroSumNormal(s, event_shape), shape=shape)
        ppl.sample("y", dist.Normal(x.ravel() + 1, W), obs=Y)

    def rotated():
        s = ppl.sample("s", dist.HalfNormal(1))
        free = ppl.sample("free", dist.Normal(0, s), shape=support.free_shape(shape))
        ppl.sample("y", dist.Normal(support.constrain(free)[0].ravel() + 1, W), obs=Y)

    values = {"s": 0.7, "free": np.zeros(support.free_shape(shape))}
    mean, covariance, log_integral = dense_normal(ppl.Model(rotated), ["free"], values)
    model = ppl.Model(constrained)
    found = model.conditional("x", {"s": 0.7})
    with jax.enable_x64(True):
        basis = np.asarray(jax.jit(jax.jacobian(lambda z: support.constrain(z)[0]))(values["free"]))
        basis = basis.reshape(N, -1)
        marginal = model.target.integrate(["x"], derive(model.target, ["x"]).log_normaliser, 0)
        assert jax.jit(marginal.log_density)({"s": 0.7}) == pytest.approx(log_integral, rel=1e-10)
    np.testing.assert_allclose(found.mean.ravel(), basis @ mean, atol=1e-10)
    np.testing.assert_allclose(found.covariance_matrix, basis @ covariance @ basis.T, atol=1e-10)


LOOK_ALIKES = {
    "exp": lambda x: jnp.exp(x),
    "abs": lambda x: jnp.abs(x),
    "floor": lambda x: jnp.floor(x / 1e6),
    "gt": lambda x: jnp.where(x > 1e6, 0.0, x),
    "max": lambda x: jnp.maximum(x, -1e6),
    "integer_pow": lambda x: x + 1e-30 * x**2,
    "by itself": lambda x: x * x[0],
    "div": lambda x: 1 / x,
    "convert_element_type": lambda x: x.astype(jnp.float32).astype(float),
    "relu": lambda x: jax.nn.relu(x + 1e6),
    "stop_gradient": lambda x: jax.lax.stop_gradient(x),
    "sort": lambda x: jnp.sort(x),
    "argmax": lambda x: x * 0 + x[jnp.argmax(x)],
    "scan": lambda x: jax.lax.scan(lambda c, t: (c * t, c * t), 1.0, x)[1],
    "cumprod": lambda x: jnp.cumprod(x),
    "scatter-mul": lambda x: x.at[G[:3] % 3].mul(x),
    "scatter": lambda x: x.at[np.array([0, 2])].apply(jnp.exp),
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alikes_are_declined_at_the_users_line(name):
    def model():
        x = ppl.sample("x", dist.Normal(0, 1), shape=3)
        ppl.sample("y", dist.Normal(LOOK_ALIKES[name](x), 1), obs=Y[:3])

    with pytest.raises(
        ppl.NotConjugateError, match=rf"(?s)`y`.*{name}.*\.py:\d+ +\"{name}\": lambda"
    ):
        ppl.Model(model).conditional("x", {})


class Tilted(dist.Normal):
    def log_prob(self, x):
        return super().log_prob(x) + jnp.sin(x - self.loc)


OTHER_USES = {
    "scale of `y`": lambda x: ppl.sample("y", dist.Normal(x, 1 + x**2), obs=1.0),
    "`f`, which is a factor": lambda x: ppl.factor("f", -jnp.abs(x)),
    "`u`, which is Uniform": lambda x: ppl.sample("u", dist.Uniform(x, 10)),
    "`y`, which is StudentT": lambda x: ppl.sample("y", dist.StudentT(4, x), obs=1.0),
    "`y`, which is Tilted": lambda x: ppl.sample("y", Tilted(x, 1), obs=1.0),
    "`y`, which is LogNormal": lambda x: ppl.sample("y", dist.LogNormal(), obs=3 - x),
}


@pytest.mark.parametrize("reason", OTHER_USES)
def test_every_term_that_reads_a_site_counts(reason):
    model = ppl.Model(lambda: OTHER_USES[reason](ppl.sample("x", dist.Normal(0, 1))))
    with pytest.raises(ppl.NotConjugateError, match=reason):
        model.conditional("x", {})


@pytest.mark.parametrize(
    "prior", [dist.HalfNormal(), dist.HalfFlat(), dist.LogNormal(), dist.Cauchy()]
)
def test_other_priors_are_declined(prior):
    model = ppl.Model(lambda: ppl.sample("y", dist.Normal(ppl.sample("x", prior)), obs=1.0))
    with pytest.raises(ppl.NotConjugateError, match=r"`x`.*prior"):
        model.conditional("x", {})


def test_a_product_is_affine_in_each_side_but_not_in_both(x64):
    def model():
        a = ppl.sample("a", dist.Normal(), shape=J)
        b = ppl.sample("b", dist.Normal())
        ppl.deterministic("ignored", jnp.exp(a))
        ppl.sample("y", dist.Normal(a[G] * b), obs=Y)

    target = ppl.Model(model).target
    assert gaussian_block(target, ["a", "b"]) == ["a"]
    assert gaussian_block(target, ["b"]) == ["b"]
    with pytest.raises(ppl.NotConjugateError, match="`a`, `b`, but they multiply each other"):
        derive(target, ["a", "b"])
