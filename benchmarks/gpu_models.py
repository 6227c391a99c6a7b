"""Simulated models for `gpu.py`, each written for both libraries, with exact posterior means."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import special, stats

GROUPS, ROWS = 100, 2000
rng = np.random.default_rng(0)
GROUP, X, EFFECTS = np.arange(ROWS) % GROUPS, rng.normal(size=ROWS), rng.normal(0, 0.7, GROUPS)
HEIGHTS = rng.normal(1 + 0.5 * X + EFFECTS[GROUP])
SUCCESSES = rng.binomial(1, special.expit(0.5 + EFFECTS[GROUP]))
WEIGHTS, CENTRES = np.array([0.4, 0.6]), np.array([-1.5, 1.5])
POINTS = rng.normal(CENTRES[rng.choice(2, 500, p=WEIGHTS)])
COVARIANCE = 0.7 ** np.abs(np.subtract.outer(np.arange(10), np.arange(10)))


class Library(NamedTuple):
    sample: Callable[..., Any]
    dist: Any
    derives: bool
    """If not, discrete labels are summed out by hand, as an expert would."""


def effects(library: Library) -> Any:
    sample, dist, _ = library
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(1))
    # With 20 rows a group, the centred form is the better one for NUTS too.
    return sample("a", dist.Normal(mu * jnp.ones(GROUPS), tau))[GROUP]


def gaussian(library: Library) -> None:
    sample, dist, _ = library
    sample("y", dist.Normal(effects(library) + sample("b", dist.Normal(0, 5)) * X, 1), obs=HEIGHTS)


def glmm(library: Library) -> None:
    library.sample("y", library.dist.Bernoulli(logits=effects(library)), obs=SUCCESSES)


def mixture(library: Library) -> None:
    sample, dist, derives = library
    mu = sample("mu", dist.Normal(CENTRES, 0.3))
    if derives:
        z = sample("z", dist.Categorical(WEIGHTS), shape=len(POINTS))
        sample("y", dist.Normal(mu[z], 1), obs=POINTS)
    else:
        sample("y", dist.MixtureSameFamily(dist.Categorical(WEIGHTS), dist.Normal(mu)), obs=POINTS)


def metropolis(library: Library) -> None:
    precision = np.linalg.inv(COVARIANCE)
    library.sample("x", library.dist.MultivariateNormal(np.zeros(10), precision_matrix=precision))


def exact_gaussian() -> dict[str, Any]:
    """Quadrature over `tau`, given which the rest is normal."""
    design = np.column_stack([np.ones(ROWS), X, np.eye(GROUPS)[GROUP]])
    taus, means, logs = np.linspace(0.3, 1.4, 200), [], []
    for tau in taus:
        prior = np.r_[5.0, 5.0, np.full(GROUPS, tau)] ** -2
        precision, pull = design.T @ design + np.diag(prior), design.T @ HEIGHTS
        means.append(np.linalg.solve(precision, pull))
        volume = np.log(prior).sum() - np.linalg.slogdet(precision)[1]
        logs.append((volume + pull @ means[-1] - tau**2) / 2)
    weights = special.softmax(logs)
    mu, b = weights @ np.array(means)[:, :2]
    return {"mu": mu, "b": b, "tau": weights @ taus}


def exact_glmm() -> dict[str, Any]:
    """Quadrature over each group's effect, and then over `mu` and `tau`."""
    mu, tau = np.meshgrid(np.linspace(-0.2, 1.2, 70), np.linspace(0.25, 1.4, 70))
    a, wins = np.linspace(-8, 8, 800), np.bincount(GROUP, SUCCESSES)
    likelihood = stats.binom.pmf(wins, ROWS // GROUPS, special.expit(a)[:, None])
    logs = np.log(stats.norm.pdf(a, mu[..., None], tau[..., None]) @ likelihood).sum(-1)
    weights = special.softmax(logs - (mu / 5) ** 2 / 2 - tau**2 / 2)
    return {"mu": np.sum(weights * mu), "tau": np.sum(weights * tau)}


def exact_mixture() -> dict[str, Any]:
    grid = np.stack(np.meshgrid(*[np.linspace(-0.7, 0.7, 70)] * 2), -1).reshape(-1, 2) + CENTRES
    logs = np.log(stats.norm.pdf(POINTS[:, None, None], grid) @ WEIGHTS).sum(0)
    return {"mu": special.softmax(logs + stats.norm.logpdf(grid, CENTRES, 0.3).sum(1)) @ grid}


MODELS = {
    "gaussian": (gaussian, exact_gaussian),
    "glmm": (glmm, exact_glmm),
    "mixture": (mixture, exact_mixture),
    "metropolis": (metropolis, lambda: {"x": np.zeros(10)}),
}
