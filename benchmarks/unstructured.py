"""Effective draws a second on two models with nothing to derive, beside NumPyro's NUTS.

    taskset -c 0 python unstructured.py [garch11.json]

The data are simulated, unless a file with posteriordb's `y` and `sigma1` is given. Both libraries
run the same function. NumPyro gets the better of a diagonal and a dense metric. A learnt
proposal's rate varies with the seed, so `ppl` gets the median of several, with their range.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import ppl
from arviz_stats.base import array_stats

from common import Arrays

jax.config.update("jax_enable_x64", True)
CHAINS, WARMUP, DRAWS, SEEDS = 4, 1000, 10_000, 9


def curve(lib: Any, t: Any, y: Any) -> None:
    """A four-parameter logistic curve."""
    dist = lib.distributions
    floor = lib.sample("floor", dist.LogNormal(0, 1))
    rise = lib.sample("rise", dist.LogNormal(2, 1))
    middle = lib.sample("middle", dist.Normal(5, 3))
    width = lib.sample("width", dist.LogNormal(0, 1))
    mean = floor + rise * jax.nn.sigmoid((t - middle) / width)
    lib.sample("y", dist.Normal(mean, lib.sample("sigma", dist.HalfNormal(1))), obs=y)


def garch11(lib: Any, y: Any, sigma1: Any) -> None:
    dist = lib.distributions
    mu = lib.sample("mu", dist.Normal(0, 100))
    alpha0 = lib.sample("alpha0", dist.HalfNormal(100))
    alpha1 = lib.sample("alpha1", dist.Beta(1, 2))
    beta1 = lib.sample("beta1", dist.Uniform(0, 1 - alpha1))

    def step(variance: Any, last: Any) -> tuple[Any, Any]:
        return alpha0 + alpha1 * (last - mu) ** 2 + beta1 * variance, variance

    variances = jax.lax.scan(step, sigma1**2, y)[1]
    lib.sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def simulate() -> dict[Callable[..., None], dict[str, Any]]:
    rng, t = np.random.default_rng(0), np.linspace(0, 10, 100)
    returns, variance = [], 0.25
    for shock in rng.normal(size=200):
        returns.append(5 + shock * variance**0.5)
        variance = 1.5 + 0.55 * (returns[-1] - 5) ** 2 + 0.3 * variance
    return {
        curve: {"t": t, "y": 1 + 8 / (1 + np.exp((6 - t) / 1.5)) + rng.normal(0, 0.5, 100)},
        garch11: {"y": np.array(returns), "sigma1": 0.5},
    }


def nuts(model: Callable[..., None], data: dict[str, Any], dense: bool) -> tuple[Arrays, float]:
    kernel = numpyro.infer.NUTS(lambda: model(numpyro, **data), dense_mass=dense)
    keys = jax.random.split(jax.random.key(0), CHAINS)
    states = [kernel.init(key, WARMUP, model_args=(), model_kwargs={}) for key in keys]

    @jax.jit
    def block(state: Any) -> Any:
        return jax.lax.scan(lambda s, _: (t := kernel.sample(s, (), {}), t.z), state, length=WARMUP)

    states = jax.block_until_ready([block(block(state)[0])[0] for state in states])
    start, blocks = time.perf_counter(), []
    for state in states:
        for _ in range(DRAWS // WARMUP):
            state, free = block(state)
            blocks.append(jax.block_until_ready(free))
    seconds = time.perf_counter() - start
    free = jax.tree.map(lambda *x: np.concatenate(x), *blocks)
    draws = jax.vmap(kernel.postprocess_fn((), {}))(free)
    return {name: np.reshape(np.asarray(x), (CHAINS, -1)) for name, x in draws.items()}, seconds


def rate(draws: Arrays, seconds: float) -> float:
    return min(float(array_stats.ess(x, method="bulk")) for x in draws.values()) / seconds


def main() -> None:
    problems = simulate()
    if sys.argv[1:]:
        given = json.loads(Path(sys.argv[1]).read_text())
        problems[garch11] = {"y": np.array(given["y"]), "sigma1": float(given["sigma1"])}
    for model, data in problems.items():
        bound = ppl.Model(model, ppl, **data)
        fits = [ppl.infer(bound, draws=DRAWS, seed=seed, progress=False) for seed in range(SEEDS)]
        rates, fit = sorted(rate(fit.draws, fit.timings["sample"]) for fit in fits), fits[0]
        theirs = max((nuts(model, data, dense) for dense in (False, True)), key=lambda r: rate(*r))
        ours, other = rates[SEEDS // 2], rate(*theirs)
        gap = max(
            abs(x.mean() - fit[name].mean()) / np.hypot(*map(array_stats.mcse, (x, fit[name])))
            for name, x in theirs[0].items()
        )
        print(
            f"{model.__name__}: ppl {ours:,.0f} ({rates[0]:,.0f} to {rates[-1]:,.0f}), "
            f"NumPyro {other:,.0f}, {ours / other:.1f}x; "
            f"means {gap:.1f} MCSE apart; {fit.plan!r}"
        )


if __name__ == "__main__":
    main()
