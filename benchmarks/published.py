"""Default fits, with no starting values, against posteriors that others have published.

    python published.py FOLDER [--seeds S ...] [NAME ...]

FOLDER holds `expected.json`, which maps each name in `published_models.py` to the path of its
`data` (JSON, perhaps gzipped, with `null` for a missing value) and to its `parameters`. Those map
each scalar, indexed from 1 as in `Y[26,2]`, to its `mean`, `sd` and `mcse`, to quantiles such as
`q5`, and perhaps to the `rounding` of the mean. The exit status is 1 unless all converge and match.
"""

import argparse
import gzip
import json
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import ppl
from arviz_stats.base import array_stats

from published_models import MODELS

Z = 4.5
"""Of some 1,400 comparisons, chance alone would put one beyond 4 in every tenth run."""
LONGER = 10
LONG_TAILED = {("dyes", "sigma2_btw")}
"""Their fourth moment is too large for a sample's sd to settle. The quantiles show the spread."""


def read_data(path: Path) -> SimpleNamespace:
    def as_array(values: list[Any]) -> np.ndarray:
        array = np.array(values)
        return array.astype(float) if array.dtype == object else array

    with (gzip.open if path.suffix == ".gz" else open)(path) as file:
        fields = json.load(file)
    return SimpleNamespace(**{k: as_array(x) if np.ndim(x) else x for k, x in fields.items()})


def element(fit: ppl.Fit, label: str) -> np.ndarray:
    name, _, index = label.rstrip("]").partition("[")
    return fit[name][:, :, *(int(i) - 1 for i in index.split(",") if i)]


def gaps(x: np.ndarray, length: int, published: dict[str, float]) -> dict[str, float]:
    """How far each figure is from that of the first `length` draws, and from that of them all.

    The unit is the Monte Carlo error of both sides together. All the draws estimate it, since a
    short run that has seen little of a long tail understates its own.
    """
    their_ess, rounding = (published["sd"] / published["mcse"]) ** 2, published.get("rounding", 0)

    def gap(values: np.ndarray, expected: float, slack: float = 0.0) -> float:
        ours, theirs = array_stats.mcse(values), values.std() / np.sqrt(their_ess)
        return max(
            max(abs(values[:, :count].mean() - expected) - slack, 0)
            / np.hypot(ours * np.sqrt(x.shape[1] / count), theirs)
            for count in (length, x.shape[1])
        )

    found = {
        "mean": gap(x, published["mean"], rounding),
        "sd": gap((x - x.mean()) ** 2, published["sd"] ** 2),
    }
    for name, value in published.items():
        if name.startswith("q"):
            # Printed, like the mean, to four digits.
            slack = np.mean(np.abs(x - value) < 5e-4 * abs(value)) / 2 if rounding else 0.0
            found[name] = gap((x < value) * 1.0, float(name[1:]) / 100, slack)
    return found


def check(name: str, entry: dict[str, Any], folder: Path, seed: int) -> bool:
    start, data = time.process_time(), read_data(folder / entry["data"])
    with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):
        fit = ppl.infer(ppl.Model(lambda: MODELS[name](data)), seed=seed, progress=False)
        seconds, length = time.process_time() - start, fit.shape[1]
        longer = fit.extend((LONGER - 1) * length)
    found = {
        f"{figure} of {label}": z
        for label, published in entry["parameters"].items()
        for figure, z in gaps(element(longer, label), length, published).items()
        if not (figure == "sd" and (name, label) in LONG_TAILED)
    }
    worst = max(found, key=lambda figure: np.nan_to_num(found[figure], nan=np.inf))
    passed = fit.converged and longer.converged and found[worst] < Z
    print(
        f"{'ok  ' if passed else 'FAIL'} {name}, seed {seed}: worst of {len(found)} is {worst} at "
        f"{found[worst]:.1f} MCSE; {length:,} draws a chain, {seconds:.0f} s of CPU; "
        f"{fit.plan!r}",
        *fit.warnings or longer.warnings,
        sep="\n     ",
        flush=True,
    )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(MODELS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    args = parser.parse_args()
    entries = json.loads((args.folder / "expected.json").read_text())
    passed = [check(n, entries[n], args.folder, seed) for n in args.names for seed in args.seeds]
    print(f"{sum(passed)} of {len(passed)} fits converge and match.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
