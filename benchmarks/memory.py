"""Peak memory of a long run that keeps only moments, and of many refits.

python memory.py ising [SWEEPS]
python memory.py refits [COUNT]
"""

import resource
import sys
import time

import jax
import numpy as np
import ppl
from ppl import distributions as dist

rng = np.random.default_rng(0)


def peak() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"  # Linux counts kB.


def ising(sweeps: int = 4000) -> None:
    """Four chains on a 512 x 512 field. The sweeps are those of each chain, after warm-up."""

    def model(y: np.ndarray) -> None:
        x = ppl.sample("x", dist.Bernoulli(0.5), shape=y.shape)
        ppl.factor("neighbours", 0.6 * ((x[1:] == x[:-1]).sum() + (x[:, 1:] == x[:, :-1]).sum()))
        ppl.sample("y", dist.Normal(x, 0.6), obs=y)

    truth = np.hypot(*np.indices((512, 512)) - 256) < 150
    field = ppl.Model(model, rng.normal(truth, 0.6))
    fit = ppl.infer(field, draws=sweeps, keep={"x": "moments"}, seed=0, progress=False)
    wrong = np.mean((fit.moments["x"].mean > 0.5) != truth)
    print(
        f"{sweeps:,} sweeps: {peak()} at most, {time.process_time():.0f} CPU seconds; "
        f"converged {fit.converged}, {wrong:.1%} of pixels wrong"
    )


def refits(count: int = 1000) -> None:
    """Default fits of 919 rows in 85 groups, to new outcomes each time."""

    def model(group: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
        mu, tau = ppl.sample("mu", dist.Normal(0, 5)), ppl.sample("tau", dist.HalfNormal(1))
        a = ppl.sample("a", dist.Normal(mu, tau), shape=85)
        b, sigma = ppl.sample("b", dist.Normal(0, 5)), ppl.sample("sigma", dist.HalfNormal(1))
        ppl.sample("y", dist.Normal(a[group] + b * x, sigma), obs=y)

    def outcomes() -> np.ndarray:
        return rng.normal(rng.normal(1.4, 0.3, 85)[group] - 0.6 * x, 0.75)

    def note(event: str, seconds: float, **_: object) -> None:
        compilations.extend([seconds] * event.endswith("backend_compile_duration"))

    group, x, compilations = rng.integers(85, size=919), rng.integers(2, size=919), []
    first = ppl.Model(model, group, x, outcomes())
    ppl.infer(first, seed=0, progress=False)
    jax.monitoring.register_event_duration_secs_listener(note)
    started = time.process_time()
    for done in range(1, count + 1):
        ppl.infer(first.with_data(y=outcomes()), seed=done, progress=False)
        if done in (count // 10, count // 2, count):
            each = (time.process_time() - started) / done
            print(f"{done:,} refits: {each:.2f} CPU seconds each, {peak()} at most", flush=True)
    print(f"{len(compilations)} compilations")


if __name__ == "__main__":
    {"ising": ising, "refits": refits}[sys.argv[1]](*map(int, sys.argv[2:]))
