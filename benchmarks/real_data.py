"""The default plan beside NumPyro's NUTS, on applied models and public data.

    taskset -c 0 python real_data.py [--seconds S] [MODEL ...]

Both run the same function with default settings. NumPyro's four chains warm up for 500 steps, then
sample for the given seconds. `ppl` stops by itself.
"""

import argparse
import time
import warnings
from typing import Any

import jax
import numpy as np
import numpyro
import ppl
from arviz_stats.base import array_stats
from ppl.inference.diagnostics import diagnose

from common import Arrays
from real_models import MODELS, Model

jax.config.update("jax_enable_x64", True)
CHAINS, WARMUP, BLOCK, MOST_DRAWS, SMALL = 4, 500, 25, 2000, 30


def nuts(model: Model, seconds: float) -> tuple[Arrays, float]:
    kernel = numpyro.infer.NUTS(lambda: model(numpyro))
    keys = jax.random.split(jax.random.key(0), CHAINS)
    states = [kernel.init(key, WARMUP, model_args=(), model_kwargs={}) for key in keys]

    @jax.jit
    def block(state: Any) -> Any:
        return jax.lax.scan(lambda s, _: (t := kernel.sample(s, (), {}), t.z), state, length=BLOCK)

    for _ in range(WARMUP // BLOCK):
        states = jax.block_until_ready([block(state)[0] for state in states])
    start, blocks = time.perf_counter(), []
    while time.perf_counter() < start + seconds and len(blocks) * BLOCK < MOST_DRAWS:
        states, free = zip(*jax.block_until_ready([block(state) for state in states]), strict=True)
        blocks.append(free)
    spent = time.perf_counter() - start
    free = {n: np.concatenate([[b[n] for b in chains] for chains in blocks], 1) for n in free[0]}
    draws = jax.vmap(jax.vmap(kernel.postprocess_fn((), {})))(free)
    return jax.tree.map(np.asarray, draws), spent


def gap(ours: Arrays, theirs: Arrays) -> float:
    """The largest difference in the means of the small sites, in Monte Carlo standard errors."""
    pairs = [
        (x[:, :, *index], theirs[name][:, :, *index])
        for name, x in ours.items()
        for index in np.ndindex(x.shape[2:] if x[0, 0].size <= SMALL else (0,))
    ]
    return max(
        abs(x.mean() - y.mean()) / np.hypot(array_stats.mcse(x), array_stats.mcse(y))
        for x, y in pairs
        if x.std() > 1e-12
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--seconds", type=float, default=10)
    args = parser.parse_args()
    for name in args.models:
        model = MODELS[name]()
        with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
            fit = ppl.infer(ppl.Model(model, ppl), seed=0, progress=False)
        theirs, seconds = nuts(model, args.seconds)
        ours, other = (diagnose(draws, {}).least_ess for draws in (fit.draws, theirs))
        rates = ours / fit.timings["sample"], other / seconds
        print(
            f"{name}: ppl {rates[0]:.3g} (converged: {fit.converged}), NumPyro {rates[1]:.3g} "
            f"(ESS {other:.0f}), {rates[0] / rates[1]:.1f}x; "
            f"means {gap(fit.draws, theirs):.1f} MCSE apart; {fit.plan!r}",
            flush=True,
        )


if __name__ == "__main__":
    main()
