"""Time the product on JAX's default device, beside NumPyro there and beside two CPU cores.

    python gpu.py [--small] [--float32] [--minutes M] [MODEL ...]

The score is the least bulk ESS, over the sites with an exact answer, for a second of sampling. The
exit status is 1 if one of our answers is wrong or missing. Whatever has not run when the time is up
is left blank. `--small` runs 4 and 64 chains, briefly, which suits a CPU.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import IO, Any

import numpy as np

NAMES = ["gaussian", "glmm", "mixture", "metropolis"]
FULL, SMALL = {4096: 100, 4: 2000, 256: 400}, {4: 500, 64: 50}  # Draws, by chains.
THIN = 100  # Of raw Metropolis.
WARMUP, BLOCK = 200, 50  # NumPyro's steps.
MAX_ERROR = 5  # In Monte Carlo standard errors.


def fit_ppl(name: str, sites: list[str], chains: int, draws: int, dtype: str) -> tuple[Any, float]:
    import ppl

    from gpu_models import MODELS, Library

    model = ppl.Model(lambda: MODELS[name][0](Library(ppl.sample, ppl.distributions, True)))
    options: dict[str, Any] = {"chains": chains, "draws": draws, "keep": sites, "dtype": dtype}
    if name == "metropolis":
        options |= {"kernel": ppl.inference.RandomWalk("x", scale=0.45), "thin": THIN}
    fit = ppl.infer(model, seed=0, progress=False, **options)
    return fit, fit.timings["sample"]


def fit_numpyro(
    name: str, sites: list[str], chains: int, draws: int, dtype: str
) -> tuple[Any, float]:
    """Vectorised NUTS. One compiled block serves warm-up and sampling, so none of it is timed."""
    import jax

    jax.config.update("jax_enable_x64", dtype == "float64")
    import numpyro
    from numpyro.infer import NUTS, init_to_median

    from gpu_models import MODELS, Library

    def model() -> None:
        MODELS[name][0](Library(numpyro.sample, numpyro.distributions, False))

    kernel = NUTS(model, max_tree_depth=(6, 10), init_strategy=init_to_median)
    state = kernel.init(jax.random.split(jax.random.PRNGKey(0), chains), WARMUP, None, (), {})
    constrain = jax.vmap(kernel.postprocess_fn((), {}))

    def step(state: Any, _: None) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        return state, {site: constrain(state.z)[site] for site in sites}

    block = jax.jit(lambda state: jax.lax.scan(step, state, length=BLOCK))
    for _ in range(WARMUP // BLOCK):
        state, _ = jax.block_until_ready(block(state))
    started, parts = time.perf_counter(), []
    for _ in range(draws // BLOCK):
        state, part = block(state)
        parts.append(part)
    found = {site: np.concatenate([p[site] for p in parts]).swapaxes(0, 1) for site in sites}
    return found, time.perf_counter() - started


def work(args: argparse.Namespace) -> None:
    """Print a line for each fit."""
    if args.worker == "cpu" and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    from arviz_stats.base import array_stats

    from gpu_models import MODELS

    fit = fit_numpyro if args.worker == "numpyro" else fit_ppl
    for chains, draws in (SMALL if args.small else FULL).items():
        for name in args.models or NAMES:
            exact, dtype = MODELS[name][1](), "float32" if args.float32 else "float64"
            found, seconds = fit(name, list(exact), chains, draws, dtype)
            x = np.dstack([found[site].reshape(chains, draws, -1) for site in exact]).astype(float)
            axes = {"chain_axis": 0, "draw_axis": 1}
            errors = (x.mean((0, 1)) - np.hstack(list(exact.values()))) / array_stats.mcse(
                x, **axes
            )
            rate = array_stats.ess(x, method="bulk", **axes).min() / seconds
            print(json.dumps([name, chains, rate, np.abs(errors).max()]), flush=True)


def launch(worker: str) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
    output = tempfile.TemporaryFile()  # noqa: SIM115
    env = os.environ | ({"JAX_PLATFORMS": "cpu"} if worker == "cpu" else {})
    command = [sys.executable, *sys.argv, "--worker", worker]
    return subprocess.Popen(command, stdout=output, env=env), output


def collect(
    process: subprocess.Popen[bytes], output: IO[bytes], deadline: float
) -> dict[tuple[str, int], list[float]]:
    try:
        process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    output.seek(0)
    return {(name, chains): figures for name, chains, *figures in map(json.loads, output)}


def main(args: argparse.Namespace) -> None:
    started, seconds = time.monotonic(), 60 * args.minutes
    ask = [sys.executable, "-c", "import jax; print(jax.devices()[0].device_kind)"]
    device = subprocess.check_output(ask, text=True).strip()  # So that this process holds no GPU.
    cpu = launch("cpu") if device != "cpu" else None
    results = {"ppl": collect(*launch("ppl"), started + 0.55 * seconds)}
    results["numpyro"] = collect(*launch("numpyro"), started + seconds)
    results["two cores"] = collect(*cpu, started + seconds) if cpu else {}
    print(f"Effective draws a second on {device}, the worst error in MCSE, and our lead\n")
    print(f"{'model':11}{'chains':>7}" + "".join(f"{name:>28}" for name in results))
    failed = False
    for name in args.models or NAMES:
        for chains in sorted(SMALL if args.small else FULL):
            ours, cells = results["ppl"].get((name, chains)), []
            for result in results.values():
                found = result.get((name, chains))
                lead = f"{ours[0] / found[0]:.1f}x" if found and ours and found is not ours else ""
                cells.append(f"{found[0]:14,.0f}{found[1]:6.1f}{lead:>8}" if found else " " * 28)
            print(f"{name:11}{chains:7}{''.join(cells)}".rstrip())
            failed |= not (ours and ours[1] < MAX_ERROR)
    sys.exit(failed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"by default, all of {', '.join(NAMES)}")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--float32", action="store_true")
    parser.add_argument("--minutes", type=float, default=7.75)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    (work if arguments.worker else main)(arguments)
