"""CPU seconds of each step after a fit, on a multilevel regression and one 100 times as large.

    python benchmarks/results_scaling.py

The draws are 4 chains of 1,000. Each figure is a first call, so it includes any compiling.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import ppl
from ppl import distributions as dist


def multilevel(group: np.ndarray, x: np.ndarray, y: np.ndarray) -> None:
    tau = ppl.sample("tau", dist.HalfNormal(1))
    a = ppl.sample("a", dist.Normal(0, tau), dims="group")
    b = ppl.sample("b", dist.Normal(0, 5))
    ppl.sample("y", dist.Normal(a[group] + b * x, ppl.sample("sigma", dist.HalfNormal(1))), obs=y)


def measure(groups: int, rows: int, path: Path) -> dict[str, float]:
    rng, seconds = np.random.default_rng(0), {}

    def timed(name: str, step: Callable[[], Any]) -> Any:
        start = time.process_time()
        result = step()
        seconds[name] = time.process_time() - start
        return result

    codes, x = np.arange(rows) % groups, rng.normal(size=rows)
    labels = pd.Series(codes).map("g{}".format)
    y = rng.normal(rng.normal(size=groups)[codes] + x)
    model = timed("Model", lambda: ppl.Model(multilevel, labels, x, y, index={"group": "group"}))
    fit = ppl.infer(model, draws=1000, seed=0, progress=False)
    timed("summary", fit.summary)
    timed("summary(diagnostics=False)", lambda: fit.summary(diagnostics=False))
    timed("simulate(1000)", lambda: model.simulate(1000))
    timed("predict", fit.predict)
    new = labels[:groups] + "-new"
    prediction = timed("predict, new groups", lambda: fit.predict(group=new, x=x[:groups]))
    timed("its summary", prediction.summary)
    timed("loo", fit.loo)
    tree = timed("to_arviz", fit.to_arviz)
    timed("ArviZ's own summary", lambda: arviz_stats.summary(tree))
    timed("plot", fit.plot)
    timed("in a notebook", fit._repr_html_)
    timed("graph", lambda: ppl.graph(model))
    timed("save", lambda: fit.save(path))
    timed("load", lambda: ppl.load(path, model))
    return seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as folder:
        measure(5, 50, Path(folder, "fit"))  # Imports whatever is imported on use.
        sizes = {"50 groups, 500 rows": (50, 500), "5,000 groups, 50,000 rows": (5000, 50_000)}
        table = {name: measure(*size, Path(folder, "fit")) for name, size in sizes.items()}
    print(pd.DataFrame(table).round(2))
