"""How often `infer` warns, over many seeds, when it should and when it should not.

python alarms.py [--seeds N] [CASE ...]
"""

import argparse
import time
import warnings

import numpy as np
import ppl
from ppl import distributions as dist
from ppl.inference import RandomWalk


def groups(count: int) -> None:
    y = np.random.default_rng(0).normal(0, 2**0.5, count)
    a = ppl.sample("a", dist.Normal(0, ppl.sample("tau", dist.HalfNormal(1))), shape=count)
    ppl.sample("y", dist.Normal(a, 1), obs=y)


def beside_groups() -> None:
    groups(100)
    ppl.sample("x", dist.Normal())


def two_modes(count: int) -> None:
    """The first element is near 5 or -5. The others have one mode."""
    x = ppl.sample("x", dist.Logistic(0, 3), shape=count)
    ppl.sample("y", dist.Normal(x[0] ** 2, 1), obs=25.0)


CASES = {
    "well_mixing": (ppl.Model(groups, 5000), None),
    "stuck": (ppl.Model(beside_groups), RandomWalk("x", scale=1e9)),
    "modes_of_2": (ppl.Model(two_modes, 2), None),
    "modes_of_25": (ppl.Model(two_modes, 25), None),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int, default=100)
    args = parser.parse_args()
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    for name in args.cases:
        start, warned, apart, missed = time.process_time(), 0, 0, 0
        for seed in range(args.seeds):
            fit = ppl.infer(*CASES[name], seed=seed, progress=False)
            warned += not fit.converged
            if name.startswith("modes") and np.ptp(np.mean(fit["x"][..., 0] > 0, axis=1)) > 0.5:
                apart, missed = apart + 1, missed + fit.converged
        modes = f"; chains ended in different modes in {apart}, of which {missed} did not warn"
        print(
            f"{name}: {warned} of {args.seeds} warned{modes * name.startswith('modes')}; "
            f"{time.process_time() - start:.0f} s of CPU; {fit.plan!r}",
            flush=True,
        )


if __name__ == "__main__":
    main()
