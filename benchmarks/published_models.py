"""Models from posteriordb and the BUGS examples, written plainly: centred, labels left latent."""

from collections.abc import Callable
from types import SimpleNamespace as Data
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ppl import deterministic, sample
from ppl import distributions as dist

MODELS: dict[str, Callable[[Data], None]] = {}
VAGUE = dist.Gamma(0.001, 0.001)


def register(model: Callable[[Data], None]) -> Callable[[Data], None]:
    MODELS[model.__name__] = model
    return model


@register
def eight_schools(d: Data) -> None:
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = sample("theta", dist.Normal(mu, tau), shape=d.J)
    sample("y", dist.Normal(theta, d.sigma), obs=d.y)


@register
def sblri(d: Data) -> None:
    beta = sample("beta", dist.Normal(0, 10), shape=d.D)
    sample("y", dist.Normal(d.X @ beta, sample("sigma", dist.HalfNormal(10))), obs=d.y)


MODELS["sblrc"] = sblri


@register
def diamonds(d: Data) -> None:
    b = sample("b", dist.Normal(0, 1), shape=d.K - 1)
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + (d.X - d.X.mean(0))[:, 1:] @ b
    sample("Y", dist.Normal(mean, sample("sigma", dist.HalfStudentT(3, 10))), obs=d.Y)


def kidscore(d: Data, columns: list[Any], scale: dist.Distribution) -> None:
    design = np.column_stack([np.ones(d.N), *columns])
    beta = sample("beta", dist.Flat(), shape=design.shape[1])
    sample("kid_score", dist.Normal(design @ beta, sample("sigma", scale)), obs=d.kid_score)


@register
def kidscore_momiq(d: Data) -> None:
    kidscore(d, [d.mom_iq], dist.HalfCauchy(2.5))


@register
def kidscore_interaction(d: Data) -> None:
    kidscore(d, [d.mom_hs, d.mom_iq, d.mom_hs * d.mom_iq], dist.HalfCauchy(2.5))


@register
def kidscore_interaction_z(d: Data) -> None:
    school, iq = ((x - x.mean()) / (2 * x.std(ddof=1)) for x in (d.mom_hs, d.mom_iq))
    kidscore(d, [school, iq, school * iq], dist.HalfFlat())


@register
def kidscore_mom_work(d: Data) -> None:
    kidscore(d, [d.mom_work == level for level in (2, 3, 4)], dist.HalfFlat())


@register
def arK(d: Data) -> None:
    past = np.column_stack([d.y[d.K - lag : -lag] for lag in range(1, d.K + 1)])
    beta = sample("beta", dist.Normal(0, 10), shape=d.K)
    mean = sample("alpha", dist.Normal(0, 10)) + past @ beta
    sample("y", dist.Normal(mean, sample("sigma", dist.HalfCauchy(2.5))), obs=d.y[d.K :])


@register
def garch11(d: Data) -> None:
    mu, alpha0 = sample("mu", dist.Flat()), sample("alpha0", dist.HalfFlat())
    alpha1 = sample("alpha1", dist.Beta(1, 2))
    beta1 = sample("beta1", dist.Uniform(0, 1 - alpha1))

    def step(variance: Any, y: Any) -> Any:
        return alpha0 + alpha1 * (y - mu) ** 2 + beta1 * variance, variance

    sample("y", dist.Normal(mu, jnp.sqrt(jax.lax.scan(step, d.sigma1**2, d.y)[1])), obs=d.y)


@register
def low_dim_gauss_mix(d: Data) -> None:
    mu = sample("mu", dist.Ordered(dist.Normal(0, 2)), shape=2)
    sigma, theta = sample("sigma", dist.HalfNormal(2), shape=2), sample("theta", dist.Beta(5, 5))
    sample("y", dist.Mixture(jnp.stack([theta, 1 - theta]), dist.Normal(mu, sigma)), obs=d.y)


@register
def hmm_example(d: Data) -> None:
    rows = [sample(name, dist.Dirichlet(np.ones(2))) for name in ("theta1", "theta2")]
    mu = sample("mu", dist.Ordered(dist.Truncated(dist.Normal(np.array([3, 10]), 1), low=0)))
    z = sample("z", dist.MarkovChain(np.full(2, 0.5), jnp.stack(rows)), shape=d.N)
    sample("y", dist.Normal(mu[z], 1), obs=d.y)


@register
def gp_regr(d: Data) -> None:
    rho, alpha = sample("rho", dist.Gamma(25, 4)), sample("alpha", dist.HalfNormal(2))
    noise = sample("sigma", dist.HalfNormal(1)) * np.eye(d.N)
    signal = alpha**2 * jnp.exp(-((d.x[:, None] - d.x) ** 2) / (2 * rho**2))
    sample("y", dist.MultivariateNormal(np.zeros(d.N), signal + noise), obs=d.y)


@register
def lotka_volterra(d: Data) -> None:
    centre, spread = np.array([1, 0.05] * 2), np.array([0.5, 0.05] * 2)
    theta = sample("theta", dist.Truncated(dist.Normal(centre, spread), low=0))
    first = sample("z_init", dist.LogNormal(np.log(10), 1), shape=2)
    sigma = sample("sigma", dist.LogNormal(-1, 1), shape=2)
    h = 0.25

    def slope(z: Any) -> Any:
        return z * jnp.stack([theta[0] - theta[1] * z[1], theta[3] * z[0] - theta[2]])

    def runge_kutta(z: Any, _: None) -> Any:
        a = slope(z)
        b = slope(z + h / 2 * a)
        c = slope(z + h / 2 * b)
        return (z + h / 6 * (a + 2 * b + 2 * c + slope(z + h * c)),) * 2

    steps = np.rint(d.ts / h).astype(int)
    path = jax.lax.scan(runge_kutta, first, length=steps.max())[1][steps - 1]
    sample("y_init", dist.LogNormal(jnp.log(first), sigma), obs=d.y_init)
    sample("y", dist.LogNormal(jnp.log(path), sigma), obs=d.y)


@register
def rats(d: Data) -> None:
    alpha_c, beta_c = (sample(name, dist.Normal(0, 1000)) for name in ("alpha_c", "beta_c"))
    alpha = sample("alpha", dist.Normal(alpha_c, sample("tau_alpha", VAGUE) ** -0.5), shape=d.N)
    beta = sample("beta", dist.Normal(beta_c, sample("tau_beta", VAGUE) ** -0.5), shape=d.N)
    sigma = deterministic("sigma", sample("tau_c", VAGUE) ** -0.5)
    deterministic("alpha0", alpha_c - d.xbar * beta_c)
    sample("Y", dist.Normal(alpha[:, None] + beta[:, None] * (d.x - d.xbar), sigma), obs=d.Y)


MODELS["rats_missing"] = rats


@register
def pump(d: Data) -> None:
    alpha, beta = sample("alpha", dist.Exponential(1)), sample("beta", dist.Gamma(0.1, 1))
    sample("x", dist.Poisson(sample("theta", dist.Gamma(alpha, beta), shape=d.N) * d.t), obs=d.x)


@register
def seeds(d: Data) -> None:
    terms = {"alpha0": 1, "alpha1": d.x1, "alpha2": d.x2, "alpha12": d.x1 * d.x2}
    fixed = sum(sample(name, dist.Normal(0, 1000)) * x for name, x in terms.items())
    b = sample("b", dist.Normal(0, sample("sigma", dist.Uniform(0, 10))), shape=d.N)
    sample("r", dist.Binomial(d.n, logits=fixed + b), obs=d.r)


@register
def dyes(d: Data) -> None:
    theta = sample("theta", dist.Normal(0, 100_000))
    between = deterministic("sigma2_btw", 1 / sample("tau_btw", VAGUE))
    within = deterministic("sigma2_with", 1 / sample("tau_with", VAGUE))
    mu = sample("mu", dist.Normal(theta, jnp.sqrt(between)), shape=d.batches)
    sample("y", dist.Normal(mu[:, None], jnp.sqrt(within)), obs=d.y)


@register
def mice(d: Data) -> None:
    beta = sample("beta", dist.Normal(0, 1000**0.5), shape=d.M)
    r, alive = sample("r", dist.Uniform(0.1, 10)), np.isnan(d.t)
    life = dist.Weibull(jnp.exp(-beta / r)[:, None], r)
    seen = dist.Censored(life, high=np.where(alive, d.t_cen, np.inf))
    sample("t", seen, obs=np.where(alive, d.t_cen, d.t))
    for group, name in enumerate(["veh_control", "test_sub", "pos_control"], 1):
        deterministic(name, beta[group] - beta[0])


@register
def eyes(d: Data) -> None:
    shares = sample("P", dist.Dirichlet(d.alpha))
    sigma = deterministic("sigma", sample("tau", VAGUE) ** -0.5)
    low, gap = sample("low", dist.Normal(0, 1000)), sample("theta", dist.Uniform(0, 1000))
    peaks = deterministic("lambda", jnp.stack([low, low + gap]))
    sample(
        "y", dist.Normal(peaks[sample("T", dist.Categorical(shares), obs=d.T - 1)], sigma), obs=d.y
    )
