"""Seconds for each entry point, on a multilevel regression and on one 100 times as large.

    taskset -c 0 python breadth.py [calls] [kernels] [sites]

Each figure is a first call, so it includes any compiling, unless it says `again`.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import arviz_stats
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
import ppl
from numpyro.infer.util import log_density
from ppl import inference as k

jax.config.update("jax_enable_x64", True)
SIZES = {"500 rows": (50, 500), "50,000 rows": (5000, 50_000)}
KEY = jax.random.key(0)


def multilevel(lib: Any, group: np.ndarray, x: np.ndarray, y: np.ndarray | None) -> None:
    dist = lib.distributions
    tau, sigma = (lib.sample(name, dist.HalfNormal(1)) for name in ("tau", "sigma"))
    a = lib.sample("a", dist.Normal(np.zeros(group.max() + 1), tau))
    b = lib.sample("b", dist.Normal(0, 5))
    lib.sample("y", dist.Normal(a[group] + b * x, sigma), obs=y)


def simulated(groups: int, rows: int) -> tuple[np.ndarray, ...]:
    rng = np.random.default_rng(0)
    group, x = rng.permutation(rows) % groups, rng.normal(size=rows)
    return group, x, rng.normal(rng.normal(size=groups)[group] + x)


class Timings(dict[tuple[str, str], float]):
    def __call__(self, name: str, step: Callable[[], Any], who: str = "ppl") -> Any:
        start = time.perf_counter()
        result = jax.block_until_ready(step())
        self[name, who] = time.perf_counter() - start
        return result

    def twice(self, name: str, step: Callable[[], Any], who: str = "ppl") -> None:
        self(name, step, who)
        self(f"{name}, again", step, who)


def calls(groups: int, rows: int) -> Timings:
    timed, data = Timings(), simulated(groups, rows)
    model = timed("Model", lambda: ppl.Model(multilevel, ppl, *data))
    theirs, values = partial(multilevel, numpyro), {"tau": 1.0, "sigma": 1.0, "b": 0.0}
    values["a"] = np.zeros(groups)
    timed("plan", lambda: ppl.plan(model))
    timed.twice("log_joint", lambda: model.log_joint(values))
    timed.twice("log_joint", lambda: log_density(theirs, data, {}, values)[0], "peer")
    timed.twice("conditional", lambda: model.conditional("a", values).mean)
    timed("simulate", lambda: model.simulate(1000))
    prior = numpyro.infer.Predictive(theirs, num_samples=1000)
    timed("simulate", lambda: prior(KEY, *data[:2], None), "peer")
    fit = timed("infer", lambda: ppl.infer(model, draws=1000, seed=0, progress=False))
    timed("predict", fit.predict)
    posterior = numpyro.infer.Predictive(theirs, dict(fit), batch_ndims=2)
    timed("predict", lambda: posterior(KEY, *data[:2], None), "peer")
    timed("summary", fit.summary)
    tree = timed("to_arviz", fit.to_arviz)
    timed("summary", lambda: arviz_stats.summary(tree), "peer")
    timed("loo", fit.loo)
    timed("plot", fit.plot)
    with tempfile.TemporaryDirectory() as folder:
        timed("save", lambda: fit.save(Path(folder, "fit")))
        timed("load", lambda: ppl.load(Path(folder, "fit"), model))
    return timed


def kernels(groups: int, rows: int) -> Timings:
    """4 chains of 200 steps, after 200 of warm-up; through `bind`, one chain of 1,000."""
    timed, model = Timings(), ppl.Model(multilevel, ppl, *simulated(groups, rows))
    scales, step = ("tau", "sigma"), ppl.distributions.Normal
    others = k.Gibbs("a", "b"), k.Slice(*scales)
    chosen = {
        "Collapsed": k.Collapsed(k.Independence(*scales), over=["a", "b"]),
        "Gibbs, Slice": k.Cycle(*others),
        "RandomWalk": k.RandomWalk(*scales, "a", "b"),
        "RandomWalk by element": k.Cycle(k.RandomWalk("a", elementwise=True), *others),
        "Metropolis": k.Cycle(k.Metropolis("b", lambda v: step(v["b"], 0.01)), *others),
        "NUTS": k.NUTS(*scales, "a", "b"),
        "HMC": k.HMC(*scales, "a", "b"),
        "Mix, Repeat": k.Mix(others[0], k.Repeat(others[1], 2)),
        "NonCentred": k.Cycle(k.NonCentred(k.Slice("tau"), over="a"), *others),
        "Tempered": k.Tempered(k.Cycle(*others), [1.1, 1.2]),
    }
    for name, kernel in chosen.items():
        options = {"draws": 200, "warmup": 200, "seed": 0, "progress": False}
        timed(name, partial(ppl.infer, model, kernel, **options), "infer")
        timed(name, partial(own_loop, kernel, model), "bind")
    return timed


def own_loop(kernel: k.Kernel, model: ppl.Model) -> Any:
    sampler = kernel.bind(model)
    state = sampler.warmup(KEY, sampler.init(KEY), 200)
    return jax.lax.scan(lambda s, key: sampler.step(key, s), state, jax.random.split(KEY, 1000))


def sites(count: int) -> Timings:
    """A site for each group and one for its outcomes, to 1,000 draws or more."""
    timed, y = Timings(), np.random.default_rng(0).poisson(3, (count // 2, 5))

    def model(lib: Any, family: str) -> None:
        dist = lib.distributions
        tau = lib.sample("tau", dist.HalfNormal(1))
        for group, row in enumerate(y):
            a = lib.sample(f"a{group}", dist.Normal(1, tau))
            outcome = dist.Normal(a, 2) if family == "normal" else dist.Poisson(jnp.exp(a))
            lib.sample(f"y{group}", outcome, obs=row)

    def nuts(family: str) -> Any:
        kernel = numpyro.infer.NUTS(partial(model, numpyro, family))
        run = numpyro.infer.MCMC(kernel, num_warmup=1000, num_samples=4000, progress_bar=False)
        run.run(KEY)
        return run.get_samples()

    for family in ("normal", "Poisson"):
        timed(family, lambda f=family: ppl.infer(ppl.Model(model, ppl, f), progress=False))
        timed(family, partial(nuts, family), "peer")
    return timed


def show(columns: dict[str, Timings]) -> None:
    table = pd.DataFrame({name: pd.Series(column) for name, column in columns.items()})
    print(table.unstack(sort=False).to_string(float_format="{:.2g}".format, na_rep=""), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    calls(5, 50)  # Imports whatever is imported on use.
    for part in sys.argv[1:] or ["calls", "kernels", "sites"]:
        if part == "sites":
            show({f"{count} sites": sites(count) for count in (20, 200)})
        else:
            measure = {"calls": calls, "kernels": kernels}[part]
            show({name: measure(*size) for name, size in SIZES.items()})
