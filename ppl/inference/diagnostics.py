"""Whether chains agree. A cheap screen finds the worst elements, and ArviZ judges those."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from ppl.arrays import Floats
from ppl.hardware import FEW_CHAINS

MAX_RHAT = 1.01
JUDGED = 24  # Elements chosen by each of the screen's measures.
JUDGED_DRAWS = 400_000  # But any number of elements is judged, up to this many draws in all.
ROUND = 3  # Up to so many are taken from each measure at a time, until all of them pass with ease.
BATCHES = 24
SUPERCHAIN_ESS, LEAST_SUPERCHAINS = 500, 4
CERTAIN = 0.99  # The share of every chain that a discrete element must spend at one value.


class Origin(NamedTuple):
    starts: np.ndarray  # A site's first value in each chain.
    free: np.ndarray  # Which of its elements can change.


@dataclass(frozen=True)
class Diagnosis:
    """The worst bulk ESS and rank R-hat found in each site that had an element judged."""

    ess: dict[str, float]
    rhat: dict[str, float]
    elements: int
    screened: bool

    @property
    def least_ess(self) -> float:
        return min(self.ess.values(), default=np.inf)

    def failing(self, ess: float, rhat: float) -> list[str]:
        names = [name for name in self.ess if self.ess[name] < ess or not self.rhat[name] <= rhat]
        return sorted(names, key=self.ess.__getitem__)

    def chance_rhat(self, chains: int) -> float:
        """The R-hat that the worst of so many well-mixed elements is unlikely to pass."""
        chains = chains if chains <= FEW_CHAINS else LEAST_SUPERCHAINS
        # R-hat also compares the chains' spreads, which can mix more slowly than the bulk.
        spread = 1.5 * scipy.special.chdtri(2 * chains - 1, 0.005 / max(self.elements, 1))
        return max(MAX_RHAT, float(np.sqrt(1 + spread / max(self.least_ess, 100 * chains))))


def diagnose(
    draws: Mapping[str, np.ndarray],
    must_leave: Mapping[str, Origin],
    anchors: Mapping[str, np.ndarray] | None = None,
    moments: Mapping[str, tuple[Floats, Floats]] | None = None,
    wanted: float = np.inf,
) -> Diagnosis:
    """`must_leave` has the sites that could be stuck, and `anchors` are for `nested_rhat`.

    `moments` has each chain's mean and variance, for sites of which only some elements are drawn.
    """
    flat = {name: x.reshape(*x.shape[:2], -1) for name, x in draws.items() if x.size}
    ess: dict[str, float] = {}
    rhat: dict[str, float] = {}
    elements: list[tuple[str, int]] = []
    scores: list[Floats] = [np.zeros((4, 0))]
    with np.errstate(all="ignore"):
        for name, x in flat.items():
            columns = np.flatnonzero(~_exempt(x, must_leave.get(name)))
            elements += [(name, column) for column in columns.tolist()]
            scores.append(_screen(x)[:, columns])
        for name, (means, variances) in (moments or {}).items():
            ess[name], rhat[name] = _judge_moments(means, variances, wanted)
    length = max((x[..., 0].size for x in flat.values()), default=1)
    count = max(JUDGED_DRAWS // length, min(JUDGED, 4 * JUDGED_DRAWS // length), 2)
    worst = np.argsort(np.nan_to_num(np.hstack(scores), nan=-np.inf), axis=1)[:, :count]
    judged: set[int] = set()
    each = int(np.clip(count // 8, 1, ROUND))
    for start in range(0, worst.shape[1], each):
        fresh = sorted(set(worst[:, start : start + each].ravel().tolist()) - judged)
        judged.update(fresh)
        easy = bool(fresh)
        for name, column in map(elements.__getitem__, fresh):
            x = flat[name][..., column].astype(float)
            figures = _judge(x, anchors[name].reshape(len(x), -1)[:, column] if anchors else None)
            ess[name] = min(ess.get(name, np.inf), figures[0])
            rhat[name] = max(rhat.get(name, 0.0), figures[1])
            easy &= figures[0] > 1.3 * wanted and figures[1] < (1 + MAX_RHAT) / 2
        if easy:
            return Diagnosis(ess, rhat, len(elements), False)
    return Diagnosis(ess, rhat, len(elements), len(judged) < len(elements))


def nested_rhat(x: Floats, anchors: np.ndarray) -> float:
    """The R-hat of superchains, each made of enough short chains to have 500 effective draws.

    Chains are grouped by their `anchors`: where this element was, halfway through warm-up. The
    superchains then agree only if the chains have forgotten that. If some chains have never met
    the others, it is the plain R-hat, since a superchain would dilute a few that are lost.
    """
    from arviz_stats.base import array_stats

    lows, highs = np.minimum(x.min(1), anchors), np.maximum(x.max(1), anchors)
    if np.any(np.sort(lows)[1:] > np.sort(highs)[:-1]):
        return float(array_stats.rhat(x))
    ess = min(array_stats.ess(y, method="bulk") for y in (x, np.abs(x - np.median(x))))
    count = int(np.clip(np.nan_to_num(ess) // SUPERCHAIN_ESS, LEAST_SUPERCHAINS, len(x)))
    # Chains that do not divide evenly are left out from the middle, where they tell the least.
    spare = len(x) // 2 + np.arange(len(x) % count) - len(x) % count // 2
    grouped = x[np.delete(np.argsort(anchors, kind="stable"), spare)].reshape(count, -1, x.shape[1])
    return float(array_stats.rhat(grouped.swapaxes(1, 2).reshape(count, -1)))


def _judge_moments(means: Floats, variances: Floats, wanted: float) -> tuple[float, float]:
    """An upper bound on the worst element's ESS, from how far its chains' means differ.

    That element's R-hat counts only if the bound falls short, since many are high by chance.
    """
    between = means.var(0)
    ratio = np.min(variances.mean(0) / between, where=between > 0, initial=np.inf)
    bound = scipy.special.chdtri(len(means) - 1, 0.001 / max(between.size, 1)) * (1 + ratio)
    return (float(bound), float(np.sqrt(1 + 1 / ratio))) if bound < wanted else (np.inf, 1.0)


def _exempt(x: np.ndarray, origin: Origin | None) -> np.ndarray:
    """The elements that are constant by construction, or discrete and all but certain."""
    if x.dtype.kind == "f":
        varies = np.fmax.reduce(x, (0, 1)) > np.fmin.reduce(x, (0, 1))
        return ~varies & (True if origin is None else ~origin.free.ravel())
    stuck = origin is not None and np.all(x == origin.starts.reshape(len(x), 1, -1))
    usual = np.median(x[0, :: max(x.shape[1] // 9, 1)], axis=0)
    return (np.mean(x == usual, axis=1).min(0) >= CERTAIN) & ~np.bool_(stuck)


def _judge(x: Floats, anchors: np.ndarray | None) -> tuple[float, float]:
    """Bulk ESS and rank R-hat, or the worst possible where they cannot be computed."""
    from arviz_stats.base import array_stats

    if x.shape[1] < (8 if anchors is None else 4) or np.isnan(x).any() or x.min() == x.max():
        return 0.0, np.inf
    chains = x if len(x) > 1 else x[0, : x.size // 2 * 2].reshape(2, -1)  # One chain: its halves.
    with np.errstate(all="ignore"):
        ess = float(array_stats.ess(x, method="bulk"))
        rhat = float(array_stats.rhat(chains)) if anchors is None else nested_rhat(x, anchors)
    return (0.0, np.inf) if np.isnan(ess + rhat) else (ess, rhat)


def least_rough_ess(draws: Mapping[str, np.ndarray]) -> float:
    """The screen's estimate for the slowest element that moves."""
    least = np.inf
    with np.errstate(all="ignore"):
        for x in (x.reshape(*x.shape[:2], -1) for x in draws.values() if x.size):
            least = np.min(_screen(x)[0], where=~_exempt(x, None), initial=least)
    return float(least)


def rough_ess(x: Floats) -> Floats:
    """The effective size of `(chains, draws, elements)`, by batch means about the pooled mean."""
    size = max(x.shape[1] // BATCHES, 1)
    means = x[:, : x.shape[1] // size * size].reshape(len(x), -1, size, x.shape[2]).mean(2)
    with np.errstate(all="ignore"):
        return np.nan_to_num(means[..., 0].size * x.var((0, 1)) / means.var((0, 1)))


def _screen(x: np.ndarray) -> Floats:
    """Measures that are low for elements that mix slowly, or differ between chains.

    They use only which quartile a draw is in, so heavy tails mislead them no more than ArviZ.
    """
    step = max(2**18 // x[..., 0].size, 1)
    scores = []
    for start in range(0, x.shape[2], step):
        part = x[..., start : start + step].astype(float, copy=False)
        sample = np.sort(part[:64, :: max(x.shape[1] // 32, 1)].reshape(-1, part.shape[2]), axis=0)
        ranks = sum((part > sample[len(sample) * k // 4]).view(np.int8) for k in (1, 2, 3))
        ranks = np.asarray(ranks, np.float32) - np.float32(1.5)
        moves = np.mean(np.diff(ranks, axis=1) ** 2, axis=(0, 1)) if x.shape[1] > 1 else ranks[0, 0]
        half = x.shape[1] // 2
        halves = [
            np.concatenate([r[:, : max(half, 1)].mean(1), r[:, half:].mean(1)])
            for r in (ranks, np.abs(ranks))
        ]
        scores.append([rough_ess(ranks), moves, -halves[0].var(0), -halves[1].var(0)])
    return np.hstack(scores)
