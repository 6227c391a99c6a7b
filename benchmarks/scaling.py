"""Fit a 50-column regression at several numbers of rows, each in a fresh process.

python scaling.py [ROWS ...]
"""

import resource
import subprocess
import sys
import time

COLUMNS, DRAWS = 50, 25_000


def measure(rows: int) -> None:
    import numpy as np
    import ppl
    from ppl import distributions as dist

    def regression(x: np.ndarray, y: np.ndarray) -> None:
        beta = ppl.sample("beta", dist.Normal(0, 5), shape=x.shape[1])
        sigma = ppl.sample("sigma", dist.HalfNormal(2))
        ppl.sample("y", dist.Normal(x @ beta, sigma), obs=y)

    rng = np.random.default_rng(0)
    x, truth = rng.normal(size=(rows, COLUMNS)), rng.normal(size=COLUMNS)
    y = rng.normal(x @ truth)
    started = time.perf_counter()
    fit = ppl.infer(ppl.Model(regression, x, y), draws=DRAWS, seed=0, progress=False)
    seconds = time.perf_counter() - started
    error = np.abs(fit["beta"].mean((0, 1)) - truth) / fit["beta"].std((0, 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts kilobytes.
    print(
        f"{rows:>9,} rows: {1e6 * fit.timings['sample'] / fit['sigma'].size:.1f} us a draw, "
        f"{fit.timings['plan']:.1f} s to plan, {seconds:.1f} s in all, {peak:.2f} GB at most; "
        f"converged {fit.converged}, truth within {error.max():.1f} sd"
    )


if __name__ == "__main__":
    if len(sys.argv) == 2:
        measure(int(sys.argv[1]))
    else:
        for rows in sys.argv[1:] or ["10000", "1000000"]:
            subprocess.run([sys.executable, __file__, rows], check=True)
