"""Fit one model in several spellings, and exit 1 if answers differ or rates are 2x apart."""

import sys
from typing import Any

import jax.numpy as jnp
import numpy as np
import ppl
from ppl import distributions as dist

from workloads import WORKLOADS


def grouped(spelling: str, X: Any, y: Any, g_county: Any, **_: Any) -> None:
    levels = g_county.max() + 1
    mu = ppl.sample("mu", dist.Normal(0, 5))
    tau = ppl.sample("tau", dist.HalfNormal(2))
    if spelling == "non-centred":
        a = ppl.deterministic("a", mu + tau * ppl.sample("z", dist.Normal(), shape=levels))
    else:
        a = ppl.sample("a", dist.Normal(mu, tau), shape=levels)
    effect = np.eye(levels)[g_county] @ a if spelling == "one-hot" else a[g_county]
    mean = effect + X[:, 1:] @ ppl.sample("beta", dist.Normal(0, 5), shape=X.shape[1] - 1)
    ppl.sample("y", dist.Normal(mean, ppl.sample("sigma", dist.HalfNormal(2))), obs=y)


def series(spelling: str, y: Any) -> None:
    first = ppl.sample("first", dist.Normal(0, 5))
    tau = ppl.sample("tau", dist.HalfNormal(2))
    if spelling == "centred":
        walk = ppl.sample("walk", dist.GaussianRandomWalk(tau), shape=len(y))
    elif spelling == "increments":
        walk = jnp.cumsum(ppl.sample("z", dist.Normal(0, tau), shape=len(y)))
    else:
        walk = jnp.cumsum(tau * ppl.sample("z", dist.Normal(), shape=len(y)))
    level = ppl.deterministic("a", first + walk)
    ppl.sample("y", dist.Normal(level, ppl.sample("sigma", dist.HalfNormal(2))), obs=y)


def compare(workload: str, function: Any, spellings: list[str], draws: int) -> bool:
    data, rates, tables = WORKLOADS[workload].load(), [], []
    for spelling in spellings:
        model = ppl.Model(function, spelling, **data)
        fit = ppl.infer(
            model, draws=draws, keep=["a", "tau", "sigma"], seed=len(rates), progress=False
        )
        tables.append(table := fit.summary())
        rates.append(table.ess_bulk.min() / fit.timings["sample"])
        gap = (table["mean"] - tables[0]["mean"]) / np.hypot(table.mcse_mean, tables[0].mcse_mean)
        print(f"{workload}, {spelling}: {rates[-1]:,.0f} ESS/s, {gap.abs().max():.1f} MCSE apart")
        if gap.abs().max() > 5:
            return False
    return max(rates) < 2 * min(rates)


if __name__ == "__main__":
    results = [
        compare("radon", grouped, ["centred", "non-centred", "one-hot"], 20_000),
        compare("local_level", series, ["centred", "increments", "non-centred"], 2000),
    ]
    sys.exit(not all(results))
