"""Time and memory of a default fit with two crossed factors, as the rows grow.

    taskset -c 0 python crossed.py ROWS

The data are simulated, with one level for every 20 rows. Only the small sites are kept.
"""

import resource
import sys
import time
from typing import Any

import numpy as np
import ppl
from ppl import distributions as dist


def crossed(x: Any, person: Any, item: Any, y: Any) -> None:
    mean = ppl.sample("mu", dist.Normal(0, 5)) + ppl.sample("slope", dist.Normal(0, 5)) * x
    for name, level in {"person": person, "item": item}.items():
        sd = ppl.sample(f"sd_{name}", dist.HalfNormal(2))
        mean = mean + ppl.sample(name, dist.Normal(0, sd), shape=level.max() + 1)[level]
    ppl.sample("y", dist.Normal(mean, ppl.sample("sigma", dist.HalfNormal(2))), obs=y)


def main() -> None:
    rows, rng = int(sys.argv[1]), np.random.default_rng(0)
    x, people, items = rng.normal(size=rows), rows // 25, rows // 100
    person, item = rng.integers(people, size=rows), rng.integers(items, size=rows)
    y = rng.normal(1 + x + rng.normal(0, 0.7, people)[person] + rng.normal(0, 0.4, items)[item])
    start, keep = time.perf_counter(), ["mu", "slope", "sd_person", "sd_item", "sigma"]
    fit = ppl.infer(ppl.Model(crossed, x, person, item, y), keep=keep, seed=0, progress=False)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(fit.summary(), {phase: round(seconds, 1) for phase, seconds in fit.timings.items()})
    print(f"{time.perf_counter() - start:.1f} s, {memory:.2f} GB, converged: {fit.converged}")


if __name__ == "__main__":
    main()
