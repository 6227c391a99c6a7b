"""Distributions at extreme and invalid parameters, and inside models."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import assert_expectation, assert_moments
from families import DRAWS, assert_independent_moments, compiled
from scipy import special, stats

import ppl
from ppl import distributions as dist
from ppl.distributions.variates import log_gamma
from ppl.inference import NUTS

EYE, HALVES = np.eye(2), np.array([0.5, 0.5])


@pytest.mark.parametrize("wide", [True, False])
def test_tiny_shapes(wide):
    families = dist.InverseGamma(0.001, 0.001), dist.Beta(0.01, 0.02), dist.Dirichlet([0.01, 0.02])

    def run(key):
        draws = [family.sample(key, DRAWS) for family in families]
        logs = [family.log_prob(x) for family, x in zip(families, draws, strict=True)]
        return log_gamma(key, 0.001, (DRAWS,)), draws, logs

    with jax.enable_x64(wide):
        log_draws, draws, logs = compiled(run)
    assert all(np.isfinite(x).all() for x in (*draws, *logs))
    assert_independent_moments(log_draws, special.digamma(0.001), special.polygamma(1, 0.001))
    for p in draws[1], draws[2][:, 0]:
        assert_independent_moments(p, *stats.beta(0.01, 0.02).stats())
        assert np.mean(abs(p - 0.5) < 0.01) < 0.003


@pytest.mark.parametrize(("wide", "rtol"), [(True, 1e-8), (False, 1e-3)])
def test_a_normal_truncated_far_out(wide, rtol):
    low, high = np.array([[8, 40, -np.inf, -np.inf], [np.inf, np.inf, -8, -40]])
    bound, theirs = np.array([8.0, 40, -8, -40]), stats.truncnorm(low, high)

    def run(key, loc):
        def family(loc):
            return dist.Truncated(dist.Normal(loc), low, high)

        slope = jax.grad(lambda loc: family(loc).log_prob(bound).sum())(loc)
        return family(loc).log_prob(bound), slope, family(loc).mean, family(loc).sample(key, DRAWS)

    with jax.enable_x64(wide):
        log_density, slope, mean, draws = compiled(run, np.zeros(4))
    np.testing.assert_allclose([log_density, mean], [theirs.logpdf(bound), theirs.mean()], rtol)
    np.testing.assert_allclose(slope, bound - theirs.mean(), atol=10 * rtol)
    assert stats.kstest(theirs.cdf(draws).ravel(), "uniform").pvalue > 1e-4


def test_tails_whose_probabilities_underflow(x64):
    def run(_):
        counts = dist.Poisson([2, 3000]).log_tails([400, 100])
        return counts, dist.Binomial(5000, 0.5).log_tails([10, 4989])

    def summed(theirs, start, stop):
        return special.logsumexp(theirs.logpmf(np.arange(start, stop)))

    poisson, binomial = compiled(run)
    assert poisson[1][0] == pytest.approx(summed(stats.poisson(2), 401, 500), rel=1e-12)
    assert poisson[0][1] == pytest.approx(summed(stats.poisson(3000), 0, 101), rel=1e-12)
    assert np.diag(binomial) == pytest.approx(summed(stats.binom(5000, 0.5), 0, 11), rel=1e-12)


def test_large_rates_and_many_outcomes(x64):
    rates, many = np.array([0, 9.9, 10, 1e8, 1e15]), dist.Categorical(np.full(10**5, 1e-5))
    counts, chosen = compiled(
        lambda k: (dist.Poisson(rates).sample(k, 10**5), many.sample(k, 10**5))
    )
    assert_independent_moments(counts - rates, 0, rates)
    assert_independent_moments(chosen, *stats.randint(0, 10**5).stats())


def test_degenerate_counts_are_exact(x64):
    def run(_, zero):
        families = [
            dist.Poisson(zero),
            dist.Bernoulli(zero),
            dist.Bernoulli(logits=zero - np.inf),
            dist.Geometric(1 - zero),
            dist.NegativeBinomial2(zero, 2),
            dist.ZeroInflatedPoisson(1 - zero),
        ]
        sure = dist.Binomial(3, logits=zero + np.inf).log_prob([3, 2])
        return [sure, *(family.log_prob([0, 1]) for family in families)]

    np.testing.assert_array_equal(compiled(run, 0.0), [[0, -np.inf]] * 7)


def test_an_impossible_component_leaves_the_gradient_finite(x64):
    def log_density(rate):
        return dist.Mixture(HALVES, dist.Poisson(rate * np.arange(2))).log_prob(3)

    assert compiled(lambda _, rate: jax.grad(log_density)(rate), 2.0) == pytest.approx(3 / 2 - 1)


def test_invalid_latent_parameters_give_no_finite_density(x64):
    def run(_, bad):
        wrong = jnp.stack([bad, 1.0])
        cases = [
            (dist.Gamma(bad), 1),
            (dist.Beta(bad, 2), 0.5),
            (dist.Weibull(bad, bad), 1),
            (dist.Pareto(bad, 2), 1),
            (dist.Bernoulli(1 - bad), 1),
            (dist.Binomial(2 - bad, 0.5), 1),
            (dist.BetaBinomial(bad, 2, 3), 1),
            (dist.Geometric(1 - bad), 0),
            (dist.NegativeBinomial2(0, bad), 0),
            (dist.ZeroInflatedPoisson(bad), 1),
            (dist.Categorical(wrong**2), 1),
            (dist.Multinomial(1, wrong**2), [0, 1]),
            (dist.OrderedLogistic(0, -wrong), 0),
            (dist.MarkovChain(HALVES, EYE * wrong), [1, 1]),
            (dist.Dirichlet(wrong), HALVES),
            (dist.MultivariateNormal(0, EYE + bad * np.eye(2, k=1)), HALVES),
            (dist.MultivariateStudentT(3, 0, EYE + bad * np.eye(2, k=1)), HALVES),
            (dist.Wishart(-bad, EYE), EYE),
            (dist.LKJCholesky(2, bad), EYE),
            (dist.Censored(dist.Laplace(0, bad), high=1), 1),
            (dist.Truncated(dist.Laplace(), -bad, 0.5), 0.5),
            (dist.Mixture(HALVES, dist.Exponential(wrong)), 1),
            (dist.Mixture(HALVES, dist.Uniform(0, wrong)), 0.5),
            (dist.Mixture(wrong**2, dist.Normal(HALVES)), 1),
        ]
        return jnp.stack([family.log_prob(x) for family, x in cases])

    logs = compiled(run, -0.5)
    assert np.flatnonzero(logs > -np.inf).tolist() == []


@pytest.mark.parametrize(
    ("family", "options", "pattern"),
    [
        (lambda: dist.Truncated(dist.Laplace(0, -1), 0), {}, "`base.scale` of `x` must be above 0"),
        (lambda: dist.Mixture(HALVES, dist.Normal(0, [1, -1])), {}, "`components.scale` of `x`"),
        (lambda: dist.Mixture([1, 1], dist.Normal(HALVES)), {}, "`weights` of `x` .* sum to 1"),
        (lambda: dist.Mixture(HALVES, dist.Normal()), {}, "2 weights"),
        (lambda: dist.Truncated(dist.Normal(), 2, 1), {}, "`x` is Truncated, which needs room"),
        (lambda: dist.Truncated(dist.Flat(), 0), {}, "Flat has none"),
        (lambda: dist.Truncated(dist.Exponential(), 1), {"obs": 0}, "`x` must be at least 1"),
        (lambda: dist.Censored(dist.Normal(), 0), {}, "`x` is censored but not observed"),
        (lambda: dist.Ordered(dist.Normal()), {}, "`x` needs a `shape`"),
        (lambda: dist.Ordered(dist.Normal()), {"obs": [1, 0]}, "`x` must be increasing"),
        (lambda: dist.Ordered(dist.Poisson(1)), {}, "needs a continuous"),
        (lambda: dist.Wishart(0.5, EYE), {}, "`x` is Wishart, which needs a `concentration`"),
        (lambda: dist.Dirichlet([1]), {"shape": 3}, r"`x` has shape \(3,\), but its Dirichlet"),
        (lambda: dist.ICAR([[1, 2]]), {"shape": 2}, r"`x` has shape \(2,\), but its ICAR"),
        (lambda: dist.ICAR([[0, -1]]), {}, "whole numbers from 0"),
        (lambda: dist.MarkovChain(HALVES, 2 * EYE), {"shape": 3}, "`transition` of `x`"),
    ],
)
def test_a_bad_distribution_is_refused(family, options, pattern):
    with pytest.raises(ppl.ModelError, match=pattern):
        ppl.Model(lambda: ppl.sample("x", family(), **options))


def test_constrained_latents_keep_their_priors():
    def model():
        ppl.sample("simplex", dist.Dirichlet([2, 3, 4]))
        ppl.sample("covariance", dist.Wishart(6, EYE))
        ppl.sample("correlation", dist.LKJCholesky(2, 2))
        ppl.sample("field", dist.ICAR([[0, 1], [2, 3]]), shape=5)
        top = ppl.sample("top", dist.Uniform(1, 2))
        ppl.deterministic(
            "sorted", ppl.sample("cuts", dist.Ordered(dist.Uniform(0, top)), shape=2) / top
        )
        ppl.deterministic(
            "excess", ppl.sample("tail", dist.Truncated(dist.Exponential(), top)) - top
        )

    kernel = NUTS("simplex", "covariance", "correlation", "field", "top", "cuts", "tail")
    fit = ppl.infer(ppl.Model(model), kernel, chains=2, draws=1500, seed=0, progress=False)
    for name, theirs in (
        ("simplex", stats.dirichlet([2, 3, 4])),
        ("covariance", stats.wishart(6, EYE)),
    ):
        assert_moments(fit[name], theirs.mean(), theirs.var())
    assert_moments(fit["correlation"][..., 1, 0], 0, 1 / 5)
    assert_moments(fit["field"][..., :4], 0, 1 / 4)
    assert not fit["field"][..., 4].any()
    assert_moments(fit["top"], 3 / 2, 1 / 12)
    assert_moments(fit["sorted"], np.array([1, 2]) / 3, 1 / 18)
    assert_expectation(fit["excess"], 1)
