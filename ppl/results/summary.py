"""Tables of draws. Every diagnostic in them is ArviZ's."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from ppl.arrays import Array, Floats
from ppl.inference.diagnostics import nested_rhat

if TYPE_CHECKING:
    import pandas as pd

BLOCK_NUMBERS = 250_000
DIAGNOSTICS = ["ess_bulk", "ess_tail", "r_hat", "mcse_mean"]


class Table:
    """Collects rows: mean, sd, a central interval and, with `diagnostics`, ESS, R-hat and MCSE."""

    def __init__(self, prob: float, diagnostics: bool) -> None:
        if not 0 < prob < 1:
            raise ValueError(f"`prob` must be between 0 and 1, not {prob!r}.")
        self._tails = (1 - prob) / 2, (1 + prob) / 2
        self._diagnostics = diagnostics
        interval = [f"{100 * tail:g}%" for tail in self._tails]
        self._columns = ["mean", "sd", *interval, *DIAGNOSTICS * diagnostics]
        self._names: list[str] = []
        self._rows: list[Floats] = [np.empty((0, len(self._columns)))]

    def add(self, names: Iterable[str], draws: np.ndarray, anchors: Array = None) -> None:
        """A row for each of `(chains, draws, elements)`. With `anchors`, R-hat is nested."""
        self._names += names
        step = max(BLOCK_NUMBERS // max(draws.shape[0] * draws.shape[1], 1), 1)
        for start in range(0, draws.shape[2], step):
            block = np.moveaxis(np.ascontiguousarray(draws[..., start : start + step]), 2, 0)
            block = np.ascontiguousarray(block, float)
            with np.errstate(all="ignore"):
                self._rows.append(rows := self._describe(block))
                if self._diagnostics and anchors is not None:
                    rhat = rows[:, self._columns.index("r_hat")]
                    for k in np.flatnonzero(rows[:, 1] > 0):
                        rhat[k] = nested_rhat(block[k], anchors[:, start + k])

    def add_moments(self, names: Iterable[str], mean: np.ndarray, variance: np.ndarray) -> None:
        self._names += names
        rows = np.full((np.size(mean), len(self._columns)), np.nan)
        rows[:, 0], rows[:, 1] = np.ravel(mean), np.sqrt(np.ravel(variance))
        self._rows.append(rows)

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(np.vstack(self._rows), index=self._names, columns=self._columns)

    def _describe(self, x: Floats) -> Floats:
        flat = x.reshape(len(x), -1)
        sd = flat.std(1, ddof=min(flat.shape[1] - 1, 1))
        # Sorting is vectorised, and so is quicker than selecting four quantiles.
        *interval, low, high = np.quantile(np.sort(flat), [*self._tails, 0.05, 0.95], axis=1)
        columns = [flat.mean(1), sd, *interval]
        if self._diagnostics:
            figures = np.full((len(DIAGNOSTICS), len(x)), np.nan)
            if x.shape[2] >= 8 and (known := ~np.isnan(flat).any(1)).any():
                figures[:, known] = self._diagnose(x[known], sd[known], low[known], high[known])
            columns += list(figures)
        return np.column_stack(columns)

    def _diagnose(self, x: Floats, sd: Floats, low: Floats, high: Floats) -> list[Floats]:
        """ArviZ's default figures. It would rank each element three times, and one at a time."""
        from arviz_stats.base import array_stats

        half = x.shape[2] // 2
        split = np.concatenate([x[..., :half], x[..., -half:]], axis=1)
        bulk = _normal_scores(split)
        spread = _normal_scores(abs(split - np.median(split, (1, 2), keepdims=True)))
        rhat = partial(array_stats.rhat, method="identity")
        ess = partial(array_stats.ess, method="identity")
        tail = np.minimum(*(ess(split <= cut[:, None, None]) for cut in (low, high)))
        # ArviZ takes a range under 1e-15 for a constant, whatever the units.
        mean = ess(split / np.where(sd > 0, sd, 1)[:, None, None])
        return [ess(bulk), tail, np.fmax(rhat(bulk), rhat(spread)), sd / np.sqrt(mean)]


def _normal_scores(x: Floats) -> Floats:
    """Each element's draws as the normal quantiles of their ranks. Ties share their mean rank."""
    flat = x.reshape(len(x), -1)
    size, order = flat.shape[1], np.argsort(flat)
    order += np.arange(0, flat.size, size)[:, None]
    ordered = flat.take(order)
    opens = np.ones(flat.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=opens[:, 1:])
    starts = np.flatnonzero(opens)
    counts = np.diff(starts, append=flat.size)
    scores = np.empty(flat.size)
    scores[order.ravel()] = _scores(size)[2 * (starts % size) + counts - 1].repeat(counts)
    return scores.reshape(x.shape)


@lru_cache(maxsize=1)
def _scores(size: int) -> Floats:
    """At the ranks 1, 1.5, 2, ..., with Blom's offset."""
    return scipy.special.ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))
