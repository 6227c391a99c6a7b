"""Families of vectors and matrices against exact answers, and the bijections on to supports."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import DRAWS, assert_gradient, assert_independent_moments, compiled
from scipy import linalg, special, stats

from ppl import distributions as dist
from ppl.distributions import supports

pytestmark = pytest.mark.usefixtures("x64")

COV = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 0.5]])
ROOT, PRECISION = np.linalg.cholesky(COV), np.linalg.inv(COV)
LOC = np.array([1.0, -2.0, 0.0])
LAGS = np.linalg.inv(np.eye(4) - 0.5 * np.eye(4, k=-1) + 0.3 * np.eye(4, k=-2))
STEPS = np.tril(np.ones((4, 4)))
# A triangle, a pair and a lone node, with a repeated, a reversed and a looped edge.
EDGES = [[0, 1], [1, 2], [2, 0], [1, 0], [3, 4], [3, 4], [2, 2]]
LAPLACIAN = linalg.block_diag(3 * np.eye(3) - 1, 2 * np.eye(2) - 1, 0)
INITIAL, TRANSITION = np.array([0.2, 0.8, 0.0]), np.array([[5, 5, 0], [1, 6, 3], [2, 0, 8]]) / 10


def normal(mean, covariance):
    theirs = stats.multivariate_normal(mean + np.zeros(len(covariance)), covariance, True)
    return theirs.logpdf, mean, np.diag(covariance)


def scipy_family(theirs):
    return theirs.logpdf, theirs.mean(), theirs.var()


def student(df):
    return stats.multivariate_t(LOC, COV, df).logpdf, LOC, np.diag(COV) * df / (df - 2)


def multinomial(p):
    theirs = stats.multinomial(9, [p, 0.2, 0.8 - p])
    return theirs.logpmf, theirs.mean(), np.diag(theirs.cov())


def lkj(eta):
    """Through the three partial correlations, which are independent betas on (-1, 1)."""
    outer, inner = (stats.beta(a, a, -1, 2) for a in (eta + 0.5, eta))

    def log_density(x):
        left = np.sqrt(1 - x[2, 0] ** 2)
        return outer.logpdf(x[1:, 0]).sum() + inner.logpdf(x[2, 1] / left) - np.log(left)

    kept, last = (d.expect(lambda r: np.sqrt(1 - r**2)) for d in (outer, inner))
    v, w, mean = outer.var(), inner.var(), np.diag([1, kept, kept * last])
    return (
        log_density,
        mean,
        [[1, 0, 0], [v, 1 - v, 0], [v, (1 - v) * w, (1 - v) * (1 - w)]] - mean**2,
    )


def markov(stay):
    table = stay * np.eye(3) + (1 - stay) * TRANSITION

    def chance(z):
        return INITIAL[z[0]] * table[z[:-1], z[1:]].prod()

    paths = np.array(list(itertools.product(range(3), repeat=4)))
    chances = [chance(path) for path in paths]
    mean = chances @ paths
    return lambda z: np.log(chance(z)), mean, chances @ (paths - mean) ** 2


def normal_mixture(w):
    first, second = stats.multivariate_normal(LOC, COV), stats.multivariate_normal(-LOC, COV)
    variance = np.diag(COV) + 4 * w * (1 - w) * LOC**2
    return lambda x: np.log(w * first.pdf(x) + (1 - w) * second.pdf(x)), (2 * w - 1) * LOC, variance


def times(s, matrix):
    return s[..., None, None] * matrix


# Our family and the reference's log density, mean and variance, as functions of one parameter,
# which ours gets as a batch of two.
FAMILIES = {
    "covariance": (
        lambda s: dist.MultivariateNormal(LOC, times(s, COV)),
        lambda s: normal(LOC, s * COV),
    ),
    "precision": (
        lambda s: dist.MultivariateNormal(LOC, precision_matrix=times(s, PRECISION)),
        lambda s: normal(LOC, COV / s),
    ),
    "GaussianRandomWalk": (
        lambda s: dist.GaussianRandomWalk(s, 4),
        lambda s: normal(0, s**2 * STEPS @ STEPS.T),
    ),
    "AR": (lambda s: dist.AR([0.5, -0.3], s, 4), lambda s: normal(0, s**2 * LAGS @ LAGS.T)),
    "ZeroSumNormal": (
        lambda s: dist.ZeroSumNormal(s, 4),
        lambda s: normal(0, s**2 * (np.eye(4) - 1 / 4)),
    ),
    "ICAR": (
        lambda s: dist.ICAR(EDGES, s, num_nodes=6),
        lambda s: normal(0, s**2 * np.linalg.pinv(LAPLACIAN, 1e-9)),
    ),
    "MultivariateStudentT": (
        lambda s: dist.MultivariateStudentT(100 * s, LOC, ROOT),
        lambda s: student(100 * s),
    ),
    "Dirichlet": (
        lambda s: dist.Dirichlet(s[:, None] * np.arange(1, 4)),
        lambda s: scipy_family(stats.dirichlet(s * np.arange(1, 4))),
    ),
    "Wishart": (
        lambda s: dist.Wishart(10 * s, rate_matrix=PRECISION),
        lambda s: scipy_family(stats.wishart(10 * s, COV)),
    ),
    "InverseWishart": (
        lambda s: dist.InverseWishart(60 * s, scale_tril=times(s, ROOT)),
        lambda s: scipy_family(stats.invwishart(60 * s, s**2 * COV)),
    ),
    "LKJCholesky": (lambda s: dist.LKJCholesky(3, 3 * s), lambda s: lkj(3 * s)),
    "Multinomial": (
        lambda p: dist.Multinomial(9, p[:, None] * np.array([1, 0, -1]) + np.array([0, 0.2, 0.8])),
        multinomial,
    ),
    "MarkovChain": (
        lambda s: dist.MarkovChain(INITIAL, times(s, np.eye(3)) + times(1 - s, TRANSITION), 4),
        markov,
    ),
    "Mixture": (
        lambda w: dist.Mixture(
            jnp.stack([w, 1 - w], -1), dist.MultivariateNormal([LOC, -LOC], COV)
        ),
        normal_mixture,
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_vector_family(name):
    (family, reference), batch = FAMILIES[name], np.array([0.25, 0.7])

    def run(key, batch):
        ours = family(batch)
        draws = ours.sample(key, DRAWS)
        logs, pull_back = jax.vjp(lambda batch: family(batch).log_prob(draws[:3]), batch)
        return draws, logs, pull_back(np.ones((3, 2)))[0], ours.mean, ours.variance

    results = compiled(run, batch)
    for k, parameter in enumerate(batch):
        draws, logs, (slope, *ours) = (
            results[0][:, k],
            results[1][:, k],
            [r[k] for r in results[2:]],
        )
        log_density, *moments = reference(parameter)
        np.testing.assert_allclose(logs, [log_density(x) for x in draws[:3]])
        np.testing.assert_allclose(ours, np.broadcast_arrays(*moments), atol=1e-8)
        assert_independent_moments(draws, *moments)
        few = draws[:3]
        assert_gradient([slope], lambda s, few=few: sum(map(reference(s)[0], few)), [parameter])


def test_linear_normal():
    ours = dist.LinearNormal(LOC, ROOT)
    draws, log_density = compiled(lambda key: (ours.sample(key, DRAWS), ours.log_prob(-LOC)))
    assert log_density == pytest.approx(normal(LOC, COV)[0](-LOC))
    assert_independent_moments(draws, ours.mean, ours.variance)
    np.testing.assert_allclose(ours.variance, np.diag(COV))


def test_ordered_families():
    same, differing = dist.Ordered(dist.Uniform(0, 2)), dist.Ordered(dist.Normal([1.0, 0.0]))

    def run(key):
        logs = same.log_prob([[0.1, 0.5, 1.9], [0.5, 0.1, 1.9], [0.1, 0.5, 2.1]])
        return logs, same.sample(key, (DRAWS, 3)), differing.sample(key, DRAWS)

    logs, draws, pairs = compiled(run)
    np.testing.assert_allclose(np.exp(logs), [special.factorial(3) / 8, 0, 0])
    assert_independent_moments(draws, *stats.beta([1, 2, 3], [3, 2, 1], scale=2).stats())
    gap = stats.truncnorm(2**-0.5, np.inf, -1, 2**0.5)
    assert_independent_moments(np.diff(pairs), *gap.stats())
    with pytest.raises(NotImplementedError, match="no closed form"):
        _ = same.mean


LOW, HIGH = np.array([-np.inf, -np.inf, 0.5, 1.0]), np.array([np.inf, 2.0, np.inf, 3.0])


@pytest.mark.parametrize(
    ("support", "shape", "measured"),
    [
        (supports.GreaterThan(2.0), (2,), ...),
        (supports.Interval(-1.0, 3.0), (2,), ...),
        (supports.Range(LOW, HIGH), (2, 4), ...),
        (supports.increasing, (2, 4), ...),
        (supports.Increasing(LOW, HIGH), (2, 4), ...),
        (supports.ZeroSum(2), (3, 4), ...),
        (supports.ZeroSumGroups((0, 1, 0, 2, 1, 0)), (2, 6), ...),
        (supports.simplex, (2, 4), np.s_[:, :-1]),
        (supports.positive_definite, (2, 3, 3), np.s_[:, *np.tril_indices(3)]),
        (supports.correlation_cholesky, (2, 4, 4), np.s_[:, *np.tril_indices(4, -1)]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bijections_invert_and_give_their_jacobian(support, shape, measured):
    free = np.random.default_rng(0).normal(size=support.free_shape(shape))

    def run(_, free):
        jacobian, (x, log_jacobian) = jax.jacrev(
            lambda u: ((found := support.constrain(u))[0][measured], found), has_aux=True
        )(free)
        inside = support.contains(jnp.stack([x, x - 10 * np.arange(1, shape[-1] + 1)]))
        return x, log_jacobian, jacobian.reshape(-1, free.size), support.unconstrain(x), inside

    x, log_jacobian, jacobian, back, inside = compiled(run, free)
    assert x.shape == shape
    np.testing.assert_array_equal(support.varies(shape), (x != 0) & (x != 1))
    assert inside[0].all() and not inside[1].all() and support.contains(x).all()
    np.testing.assert_allclose(back, free)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian.T @ jacobian)[1] / 2, abs=1e-10)
