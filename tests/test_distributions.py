"""Every scalar family against SciPy, through one harness."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from families import DRAWS, assert_gradient, compiled
from scipy import integrate, special, stats

from ppl import distributions as dist

pytestmark = pytest.mark.usefixtures("x64")

S = np.array([0.5, 2.0])
POINTS = np.array([-3, -1, -0.25, 0.25, 0.9, 1.0, 2, 2.5, 7, 8, 12])[:, None]
COUNTS = np.arange(-5.0, 200)[:, None]


class Reference:
    """A distribution given by its density and distribution function, with summed moments."""

    def __init__(self, density, cdf, breaks=None, atoms=()):
        self.density, self.cdf, self.breaks, self.atoms = density, cdf, breaks, atoms

    def sf(self, x):
        return 1 - self.cdf(x)

    def stats(self):
        def moment(power):
            if self.breaks is None:
                return (self.density(COUNTS) * COUNTS**power).sum(0)
            pieces = zip(self.breaks, self.breaks[1:], strict=False)
            return sum(self.density(x) * x**power for x in self.atoms) + sum(
                integrate.tanhsinh(lambda x, k=k: self._column(x, k) * x**power, *ends).integral
                * np.eye(2)[k]
                for ends in pieces
                for k in range(2)
            )

        return moment(1), moment(2) - moment(1) ** 2

    def _column(self, x, k):
        return self.density(x[..., None])[..., k]


def density(theirs, x):
    if isinstance(theirs, Reference):
        return theirs.density(x)
    return theirs.pmf(x) if hasattr(theirs, "pmf") else theirs.pdf(x)


def truncated(base, low, high):
    discrete = hasattr(base, "pmf")
    start = base.cdf(low - discrete)
    mass = base.cdf(high) - start
    return Reference(
        lambda x: density(base, x) * (x >= low) * (x <= high) / mass,
        lambda x: np.clip((base.cdf(x) - start) / mass, 0, 1),
        None if discrete else [low, high],
    )


def censored(base, low, high):
    discrete = hasattr(base, "pmf")

    def mass(x):
        inside = density(base, x) * (x > low) * (x < high)
        return inside + (x == low) * base.cdf(low) + (x == high) * base.sf(high - discrete)

    def cdf(x):
        return np.where(x >= high, 1, base.cdf(x) * (x >= low))

    return Reference(mass, cdf, None if discrete else [low, high], (low, high))


def mixed(weight, first, second, breaks=None):
    return Reference(
        lambda x: weight * density(first, x) + (1 - weight) * density(second, x),
        lambda x: weight * first.cdf(x) + (1 - weight) * second.cdf(x),
        breaks,
    )


def ordered_logistic(predictor, cutpoints):
    edges = np.r_[-np.inf, cutpoints, np.inf]

    def cdf(x):
        return special.expit(edges[np.clip(np.floor(x) + 1, 0, 4).astype(int)] - predictor)

    return Reference(lambda x: (cdf(x) - cdf(x - 1)) * (x % 1 == 0), cdf)


def pair(first, second):
    return jnp.stack(jnp.broadcast_arrays(first, second), -1)


# Our family, the reference and the parameters of both.
FAMILIES = {
    "Normal": (dist.Normal, stats.norm, 1.0, S),
    "StudentT": (dist.StudentT, stats.t, 8.0, 1.0, S),
    "Cauchy": (dist.Cauchy, stats.cauchy, 1.0, S),
    "Laplace": (dist.Laplace, stats.laplace, 1.1, S),
    "Logistic": (dist.Logistic, stats.logistic, 1.0, S),
    "Gumbel": (dist.Gumbel, stats.gumbel_r, -1.0, S),
    "LogNormal": (dist.LogNormal, lambda m, s: stats.lognorm(s, scale=np.exp(m)), 1.0, S / 4),
    "HalfNormal": (dist.HalfNormal, lambda s: stats.halfnorm(scale=s), S),
    "HalfCauchy": (dist.HalfCauchy, lambda s: stats.halfcauchy(scale=s), S),
    "HalfStudentT": (
        lambda s: dist.HalfStudentT(9, s),
        lambda s: truncated(stats.t(9, scale=s), 0, np.inf),
        S,
    ),
    "Gamma": (dist.Gamma, lambda a, b: stats.gamma(a, scale=1 / b), S, 1.5),
    "Exponential": (dist.Exponential, lambda b: stats.expon(scale=1 / b), S),
    "Chi2": (dist.Chi2, stats.chi2, 3 * S),
    "InverseGamma": (
        lambda b: dist.InverseGamma(7, b),
        lambda b: stats.invgamma(7, scale=b),
        10 * S,
    ),
    "Weibull": (dist.Weibull, lambda s, k: stats.weibull_min(k, scale=s), 3.0, S),
    "Pareto": (dist.Pareto, lambda s, a: stats.pareto(a, scale=s), 1.1 * S, 5.0),
    "Uniform": (dist.Uniform, lambda a, b: stats.uniform(a, b - a), -1.1, 1.1 * S),
    "Beta": (dist.Beta, stats.beta, S, 3.0),
    "Bernoulli": (dist.Bernoulli, stats.bernoulli, S / 3),
    "Bernoulli by odds": (
        lambda odds: dist.Bernoulli(logits=odds),
        lambda odds: stats.bernoulli(special.expit(odds)),
        S,
    ),
    "Binomial": (
        lambda odds: dist.Binomial(7, logits=odds),
        lambda odds: stats.binom(7, special.expit(odds)),
        S,
    ),
    "BetaBinomial": (
        lambda a, b: dist.BetaBinomial(a, b, [2, 8]),
        lambda a, b: stats.betabinom([2, 8], a, b),
        20 * S,
        3.0,
    ),
    "Geometric": (dist.Geometric, lambda p: stats.geom(p, loc=-1), S / 3),
    "Poisson": (dist.Poisson, stats.poisson, 6 * S),
    "NegativeBinomial2": (
        dist.NegativeBinomial2,
        lambda m, k: stats.nbinom(k, k / (k + m)),
        4.0,
        S**3 * 8,
    ),
    "ZeroInflatedPoisson": (
        lambda gate: dist.ZeroInflatedPoisson(gate, S),
        lambda gate: mixed(gate, stats.randint(0, 1), stats.poisson(S)),
        0.3,
    ),
    "DiscreteUniform": (
        lambda: dist.DiscreteUniform(-1, 4 * S),
        lambda: stats.randint(-1, 4 * S + 1),
    ),
    "Categorical": (
        lambda p: dist.Categorical(pair(p, 1 - p) @ np.eye(3)[::2], low=-1),
        lambda p: mixed(p, stats.randint(-1, 0), stats.randint(1, 2)),
        S / 3,
    ),
    "OrderedLogistic": (dist.OrderedLogistic, ordered_logistic, S, np.array([-1, 0.5, 3])),
    "Truncated Logistic": (
        lambda m, low, high: dist.Truncated(dist.Logistic(m), low, high),
        lambda m, low, high: truncated(stats.logistic(m), low, high),
        S,
        -0.5,
        7.5,
    ),
    "Truncated Geometric": (
        lambda p: dist.Truncated(dist.Geometric(p), low=1),
        lambda p: truncated(stats.geom(p, loc=-1), 1, np.inf),
        S / 3,
    ),
    "Censored Normal": (
        lambda m: dist.Censored(dist.Normal(m), -1, 2),
        lambda m: censored(stats.norm(m), -1, 2),
        S,
    ),
    "Censored Geometric": (
        lambda p: dist.Censored(dist.Geometric(p), 1, 7),
        lambda p: censored(stats.geom(p, loc=-1), 1, 7),
        S / 3,
    ),
    "Mixture of supports": (
        lambda w, a: dist.Mixture(pair(w, 1 - w), dist.Pareto([0.5, 2.2], pair(a, 7.0))),
        lambda w, a: mixed(
            w, stats.pareto(a, scale=0.5), stats.pareto(7, scale=2.2), [0.5, 2.2, np.inf]
        ),
        S / 3,
        6.0,
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_scalar_family(name):
    family, reference, *parameters = FAMILIES[name]
    theirs = reference(*parameters)
    discrete = hasattr(theirs, "pmf") or getattr(theirs, "breaks", ()) is None
    points = np.r_[POINTS, [[0]] * discrete] if discrete else POINTS

    def exact(*parameters):
        theirs = reference(*parameters)
        tails = [] if "Censored" in name else [theirs.cdf(points), theirs.sf(points)]
        with np.errstate(divide="ignore"):
            return np.log([density(theirs, points), *tails])

    expected = exact(*parameters)
    # A reference that subtracts from 1 has no digits left for a difference far out.
    weights = np.random.default_rng(0).uniform(1, 2, expected.shape) * (expected > -9)
    possible = np.where(expected[0] > -np.inf, points, points[expected[0].argmax(0), 0])

    def total(parameters):
        ours = family(*parameters)
        logs = jnp.stack(
            [ours.log_prob(possible), *(ours.log_tails(points) if ours.has_tails else ())]
        )
        return jnp.sum(jnp.where(weights > 0, logs, 0) * weights), logs

    def run(key, parameters):
        ours, (gradient, logs) = family(*parameters), jax.grad(total, has_aux=True)(parameters)
        moments = jnp.broadcast_arrays(*ours.moments(), S)[:2]
        return logs.at[0].set(ours.log_prob(points)), gradient, moments, ours.sample(key, DRAWS)

    logs, gradient, moments, draws = compiled(run, parameters)
    np.testing.assert_allclose(logs[0], expected[0], rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(np.exp(logs[1:]), np.exp(expected[1:]), rtol=1e-9, atol=1e-15)
    np.testing.assert_allclose(moments, np.broadcast_arrays(*theirs.stats(), S)[:2], rtol=1e-8)
    assert_gradient(
        gradient, lambda *p: np.sum(np.where(weights > 0, exact(*p), 0) * weights), parameters
    )
    assert draws.shape == (DRAWS, 2)
    assert draws.dtype == (int if discrete else float)
    # Spread over any jump, the distribution function of a right draw is uniform.
    upper = theirs.cdf(draws)
    lower = theirs.cdf(draws - (0.5 if discrete else 1e-12))
    assert (
        stats.kstest(np.random.default_rng(0).uniform(lower, upper).ravel(), "uniform").pvalue
        > 1e-4
    )


def test_flat_families():
    flat, half = compiled(lambda _: [d.log_prob([-5, 5]) for d in (dist.Flat(), dist.HalfFlat())])
    np.testing.assert_array_equal([flat, half], [[0, 0], [-np.inf, 0]])
