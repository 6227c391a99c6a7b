"""The table of a set of draws. Every diagnostic in it is ArviZ's."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Labels = Sequence[Sequence[Any]]


def summarise(
    draws: Mapping[str, np.ndarray], places: Mapping[str, Iterable[tuple[Any, ...]]], prob: float
) -> "pd.DataFrame":
    import pandas as pd

    if not 0 < prob < 1:
        raise ValueError(f"`prob` must be between 0 and 1, not {prob!r}.")
    tails = (1 - prob) / 2, (1 + prob) / 2
    interval = [f"{100 * tail:g}%" for tail in tails]
    columns = ["mean", "sd", *interval, "ess_bulk", "ess_tail", "r_hat", "mcse_mean"]
    index, rows = [], []
    for name, values in draws.items():
        for place in places[name]:
            index.append(f"{name}[{', '.join(map(str, place))}]" if place else name)
        elements = np.moveaxis(values.reshape(*values.shape[:2], values[0, 0].size), 2, 0)
        with np.errstate(all="ignore"):
            rows += [_describe(np.ascontiguousarray(x, float), tails) for x in elements]
    return pd.DataFrame(rows, index=index, columns=columns)


def _describe(x: np.ndarray, tails: tuple[float, float]) -> list[float]:
    from arviz_stats.base import array_stats as stats

    figures = [
        stats.ess(x, method="bulk"),
        stats.ess(x, method="tail", prob=(0.05, 0.95)),
        stats.rhat(x),
        stats.mcse(x),
    ]
    return [x.mean(), x.std(ddof=min(x.size - 1, 1)), *np.quantile(x, tails), *map(float, figures)]
