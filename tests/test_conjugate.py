"""Each derived conditional is the log joint, up to a constant. Look-alikes are declined."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from jax.numpy.linalg import cholesky, inv
from scipy import special

import ppl
from ppl import distributions as dist
from ppl.distributions.variates import log_gamma
from ppl.inference import Collapsed, Gibbs, Independence
from ppl.inference.conditionals import derive
from ppl.model.graph import Point

G, E = np.array([0, 2, 2, 0]), np.array([1.0, 2.0, 0.5, 3.0])
Y, COUNTS = np.array([0.3, 1.2, 2.0, 0.7]), np.array([0, 5, 1, 2])
Q = np.array([[2.0, -0.5], [-0.5, 1.0]])
PAIRS = np.column_stack([Y, -E])
GAMMA, BETA = dist.Gamma([2, 3, 4], 1.5), dist.Beta([2, 3, 4], 1.5)
ROWS = dist.Dirichlet(np.arange(1.0, 10).reshape(3, 3))


def spellings(x):
    """Children whose precision is `x`, if it is one matrix, and otherwise whose covariance is."""
    covariance, precision = (inv(x), x) if x.ndim == 2 else (x, inv(x))
    forms = [
        {"covariance_matrix": covariance / 3},
        {"precision_matrix": precision},
        {"precision_matrix": inv(2 * covariance)},
        {"scale_tril": 3 * cholesky(covariance)},
    ]
    return [(dist.MultivariateNormal(k / 2, **form), PAIRS) for k, form in enumerate(forms)]


def matrix(form):
    return dist.Wishart([4, 5], Q), lambda x, z: [(dist.MultivariateNormal(0, **form(x)), PAIRS)]


# A prior, and its children as a function of the site and of labels `z`.
CONJUGATE = {
    "exposures": (GAMMA, lambda x, z: [(dist.Poisson(E * x[G]), COUNTS)]),
    "latent index": (GAMMA, lambda x, z: [(dist.Poisson(x[z] / E), COUNTS)]),
    "some rows": (dist.Chi2(3), lambda x, z: [(dist.Poisson(jnp.where(z > 0, x, 2)), COUNTS)]),
    "missing rows": (
        GAMMA,
        lambda x, z: [(dist.Poisson(x[G] * np.array([1, np.nan, 2, 3])), [1, np.nan, 2, np.nan])],
    ),
    "several families": (
        dist.Exponential(2),
        lambda x, z: [
            (dist.Exponential(2 * x), Y),
            (dist.Gamma(E, x), Y),
            (dist.InverseGamma(E, x), Y),
            (dist.Laplace(1, 1 / x), Y),
            (dist.HalfNormal(x**-0.5), Y),
            (dist.LogNormal(1, jax.lax.rsqrt(x)), Y),
            (dist.GaussianRandomWalk(jnp.sqrt(1 / x)), Y),
            (dist.MultivariateNormal(0.5, precision_matrix=x * Q), PAIRS),
            (dist.MultivariateNormal(0.5, Q / x), PAIRS),
        ],
    ),
    "weighted precisions": (GAMMA, lambda x, z: [(dist.Normal(z, 1 / jnp.sqrt(E * x[G])), Y)]),
    "variances": (
        dist.InverseGamma([2, 3, 4], 2),
        lambda x, z: [(dist.Normal(0, jnp.sqrt(x)[z]), Y)],
    ),
    "trials": (
        BETA,
        lambda x, z: [
            (dist.Binomial(7, x[G]), COUNTS),
            (dist.Bernoulli(x[z]), COUNTS > 1),
            (dist.Geometric(x[1]), COUNTS),
        ],
    ),
    "uniform": (dist.Uniform(0, 1), lambda x, z: [(dist.Binomial(7, x), COUNTS)]),
    "choices": (
        ROWS,
        lambda x, z: [
            (dist.Categorical(x[z]), G),
            (dist.Multinomial(8, x[1]), [1, 0, 7]),
            (dist.MarkovChain(np.ones(3) / 3, x), [G, G[::-1]]),
            (dist.MarkovChain(x[2], np.full((3, 3), 1 / 3)), G),
        ],
    ),
    "precision matrix": (
        dist.Wishart(4, Q),
        lambda x, z: [(dist.MultivariateNormal(1, precision_matrix=3 * x), PAIRS)],
    ),
    "covariances": (
        dist.InverseWishart([4, 5, 6], Q),
        lambda x, z: [(dist.MultivariateNormal(1, x[z] / 2), PAIRS)],
    ),
    "complements": (
        BETA,
        lambda x, z: [
            (dist.Binomial(7, 1 - x[G]), COUNTS),
            (dist.Bernoulli(jnp.where(z == 1, x[0], 1 - (1 - (1 - x[z])))), COUNTS > 1),
            (dist.Geometric(1 - jnp.where(z > 0, x[1], 0.5)), COUNTS),
            (dist.Categorical(jnp.array([x[2], 0, 1 - x[2]])), G),
            (dist.MarkovChain([1, 0], jnp.array([[1 - x[0], x[0]], [x[1], 1 - x[1]]])), G // 2),
        ],
    ),
    "spellings of a precision": (dist.Wishart(4, Q), lambda x, z: spellings(x)),
    "spellings of a covariance": (
        dist.InverseWishart([4, 5, 6], Q),
        lambda x, z: spellings(jnp.concatenate([x[1:], Q[None]])[z] * E[:, None, None]),
    ),
    "normal means": (dist.Normal([0, 1, 2], 2), lambda x, z: [(dist.Normal(E * x[z] + 1, 0.5), Y)]),
}
LOOK_ALIKES = {
    "half a probability": (BETA, lambda x, z: [(dist.Binomial(10, x[G] / 2), COUNTS)]),
    "wider uniform": (dist.Uniform(0, 0.9), lambda x, z: [(dist.Binomial(7, x), COUNTS)]),
    "offset": (GAMMA, lambda x, z: [(dist.Poisson(x[G] + 1), COUNTS)]),
    "sum": (GAMMA, lambda x, z: [(dist.Poisson(x.sum()), COUNTS)]),
    "two elements": (GAMMA, lambda x, z: [(dist.Poisson(jnp.sqrt(x[G] * x[2 - G])), COUNTS)]),
    "standard deviation": (GAMMA, lambda x, z: [(dist.Normal(0, x[G]), Y)]),
    "mean and scale": (GAMMA, lambda x, z: [(dist.Normal(x[G], x[G] ** -0.5), Y)]),
    "shape": (GAMMA, lambda x, z: [(dist.Gamma(x[G], 1), Y)]),
    "truncated child": (GAMMA, lambda x, z: [(dist.Truncated(dist.Poisson(x[G]), high=9), COUNTS)]),
    "truncated prior": (dist.Truncated(GAMMA, 1), lambda x, z: [(dist.Poisson(x[G]), COUNTS)]),
    "threshold": (GAMMA, lambda x, z: [(dist.Poisson(jnp.where(x > 1, x, 2)[G]), COUNTS)]),
    "unequal diagonal": (
        GAMMA,
        lambda x, z: [
            (dist.MultivariateNormal(0, precision_matrix=Q * x[np.array([[0, 2], [2, 1]])]), PAIRS)
        ],
    ),
    "submatrix": (
        dist.Wishart(4, np.eye(3)),
        lambda x, z: [(dist.MultivariateNormal(0, precision_matrix=x[:2, :2]), PAIRS)],
    ),
    "complement of a rate": (GAMMA, lambda x, z: [(dist.Poisson(1 - x[G]), COUNTS)]),
    "complement of a share": (ROWS, lambda x, z: [(dist.Categorical(1 - (1 - x[0]) ** 2), G)]),
    "complement of a square": (BETA, lambda x, z: [(dist.Binomial(7, 1 - x[G] ** 2), COUNTS)]),
    "entries of two matrices": matrix(
        lambda x: {"precision_matrix": x[np.eye(2, dtype=int), *np.indices((2, 2))]}
    ),
    "absolute entries": matrix(lambda x: {"precision_matrix": jnp.sqrt(x[0] ** 2)}),
    "reciprocal entries": matrix(lambda x: {"covariance_matrix": 1 / x[0]}),
    "inverse of a factor": matrix(lambda x: {"scale_tril": inv(cholesky(x[0]))}),
    "another solve": matrix(lambda x: {"covariance_matrix": jnp.linalg.solve(x[0], abs(Q))}),
    "wrong way up": matrix(lambda x: {"scale_tril": cholesky(x[0])}),
    "entrywise": (
        dist.Wishart(4, Q),
        lambda x, z: [(dist.MultivariateNormal(0, precision_matrix=x * abs(Q)), PAIRS)],
    ),
}


def build(prior, children):
    def model():
        x, z = ppl.sample("x", prior), ppl.sample("z", dist.DiscreteUniform(0, 2), shape=4)
        for number, (child, obs) in enumerate(children(x, z)):
            ppl.sample(f"y{number}", child, obs=obs)

    return ppl.Model(model)


@pytest.mark.parametrize("name", CONJUGATE)
def test_the_joint_is_the_conditional_times_its_normaliser(name, x64):
    prior, z = CONJUGATE[name][0], np.array([1, 0, 1, 2])
    model = build(*CONJUGATE[name])
    conditional = model.conditional("x", {"z": z})
    base = np.asarray(prior.mean)
    points = [
        base**p / (base**p).sum(-1, keepdims=True) if prior is ROWS else p * base / 3
        for p in (0.1, 1, 3)
    ]

    @jax.jit
    def gaps(z):
        normaliser = derive(model.target, ["x"]).log_normaliser(Point({"z": z})) - 4 * np.log(3)
        joints = [model.log_joint({"x": x, "z": z}) - conditional.log_prob(x).sum() for x in points]
        return jnp.array(joints) - normaliser

    np.testing.assert_allclose(gaps(z), 0, atol=1e-9)


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_declined(name):
    with pytest.raises(ppl.NotConjugateError, match="`x`"):
        build(*LOOK_ALIKES[name]).conditional("x", {"z": G})


def fit(model, kernel=None):
    return ppl.infer(ppl.Model(model), kernel, draws=5000, seed=0, progress=False)


def test_one_rate_with_exposures_and_half_a_probability():
    def model():
        rate = ppl.sample("r", dist.Gamma(2, 1))
        ppl.sample("counts", dist.Poisson(E[:3] * rate), obs=[0, 5, 1])
        ppl.sample("y", dist.Binomial(10, ppl.sample("p", dist.Beta(1, 1)) / 2), obs=4)

    conditional, draws = ppl.Model(model).conditional("r", {}), fit(model)
    assert (conditional.concentration, conditional.rate) == (8, 4.5)
    assert_moments(draws["r"], 16 / 9, 8 / 4.5**2)
    assert_moments(draws["p"], 0.70379, 0.03475)


@pytest.mark.parametrize(
    "kernel", [None, Collapsed(Independence("rates"), over="b"), Gibbs("b")], ids=repr
)
def test_a_gamma_hierarchy_matches_quadrature(kernel):
    def model():
        rates = ppl.sample("rates", dist.Gamma(2, ppl.sample("b", dist.Gamma(3, 2))), shape=4)
        ppl.sample("y", dist.Poisson(E * rates), obs=COUNTS)

    b = np.linspace(1e-4, 15, 30_000)[:, None]
    weights = special.softmax((10 * np.log(b) - 2 * b)[:, 0] - np.log(b + E) @ (2 + COUNTS))
    draws = fit(model, kernel)
    assert_expectation(draws["b"], weights @ b[:, 0])
    assert_expectation(draws["rates"], weights @ ((2 + COUNTS) / (b + E)))


def test_tiny_shapes_neither_poison_nor_bias_the_chain(x64):
    def model():
        ppl.sample("t", dist.Gamma(0.001, 0.001))
        ppl.sample("p", dist.Beta(0.01, 0.02))

    draws = fit(model)
    assert np.isfinite(np.log(draws["t"])).all()
    assert_expectation(draws["t"] < 1e-300, special.gammainc(0.001, 1e-303))
    assert_moments(draws["p"], 1 / 3, 0.21575)
    assert_expectation(
        np.asarray(log_gamma(jax.random.key(0), 0.001, (1, 10**5))) - np.log(0.001), -993.67
    )


def test_separate_sites_of_one_family_are_drawn_together():
    def model():
        for name, shape, count in (("a", (), 1), ("b", (2, 3), 4)):
            rate = ppl.sample(name, dist.Gamma(2, 1), shape=shape)
            ppl.sample(f"y{name}", dist.Poisson(rate), obs=np.full(shape, count))
        for name, shape in (("p", 2), ("q", (4, 2)), ("r", 3)):
            ppl.sample(name, dist.Dirichlet(np.arange(1, np.ravel(shape)[-1] + 1)), shape=shape)

    fit = ppl.infer(ppl.Model(model), draws=2000, seed=0, progress=False)
    assert_moments(fit["a"], 1.5, 0.75)
    assert_moments(fit["b"], 3, 1.5)
    assert_moments(fit["a"][..., None, None] * fit["b"], 4.5, 3 * 10.5 - 4.5**2)
    assert_moments(fit["q"], np.array([1, 2]) / 3, 1 / 18)
    assert_moments(fit["r"][..., 2], 0.5, 1 / 28)
