"""Warm-up: windows of adaptation, between which the chains pool their tuning on the host."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.arrays import Values
from ppl.hardware import FEW_CHAINS
from ppl.inference.chains import Chains, State, join, select
from ppl.inference.diagnostics import least_rough_ess
from ppl.inference.recording import Draws
from ppl.inference.transition import Info, Update

WINDOW_ENDS = np.array([0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.85])
RESCUE_FROM_WINDOW = 3  # Until then, a chain may be on its way to a mode of its own.
RECORD_BYTES = 2**28
LEAST_WATCHED, MOST_WATCHED = 4, 256
SHORTEST = 0.25  # The share of a warm-up that even the most chains take.
POSITION = "done", "chunks", "succeeded", "spent", "price"


class Record(NamedTuple):
    """Arrays of shape `(chains, steps, ...)`."""

    infos: tuple[Info, ...]
    draws: Values


class Warmup:
    """It can be left, and taken up again, after any chunk."""

    def __init__(
        self, chains: Chains, steps: int | None, priced: bool = False, budget: float = math.inf
    ) -> None:
        """At least so many `steps`; by default, what the updates want.

        If `priced`, it works out the `price`, and fails once four chains have spent the `budget`.
        """
        self._chains, self._priced, self._budget = chains, priced, budget
        adaptive, self._many = _chunks(chains, steps), chains.count > FEW_CHAINS
        ends = np.minimum(np.ceil(WINDOW_ENDS * adaptive), max(adaptive - 1, 0))
        self._ends: list[int] = np.unique([*ends, adaptive]).astype(int).tolist()
        # Adapting leaves a slight bias, which short chains would not outlive: they rest first.
        tuned = any(map(_is_tuned, chains.updates))
        self.chunks = adaptive + math.ceil(adaptive / 4) * (self._many and tuned)
        self.done, self.succeeded, self.spent = 0, True, 0.0
        self.price = 0.0
        """Counted operations for an effective draw of the slowest element, in the last window."""
        self.records: list[Record] = []
        """Of the window under way."""
        self.anchors: Values = {}
        """For many chains: the draw of each about halfway through, which it should forget."""

    @property
    def finished(self) -> bool:
        return self.done == self.chunks

    @property
    def record_shapes(self) -> Record:
        return self._record(*self._chains.shapes)

    def position(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in POSITION}

    def resume(self, position: dict[str, Any], anchors: Values, records: list[Record]) -> None:
        vars(self).update({name: position[name] for name in POSITION})
        self.anchors, self.records = anchors, records

    def advance(self, most: int) -> int:
        """Run up to so many chunks, and say how many."""
        chains = self._chains
        if self.done >= self._ends[-1]:
            chains.skip(count := min(most, self.chunks - self.done), False)
            self.done += count
            return count
        window = int(np.searchsorted(self._ends, self.done, "right"))
        end = self._ends[window]
        watched, length = self._affordable(end - self._ends[window - 1])
        if self.done < end - length:
            chains.skip(count := min(most, end - length - self.done), True)
        elif self.done < end - 1:
            count = min(most, end - 1 - self.done)
            self.records.append(chains.skip(count, True, watched, self._record))
        else:  # The last chunk shows every chain.
            count, (draws, infos) = 1, chains.skip(1, True, chains.count)
            self.records.append(select(self._record(draws, infos), np.arange(watched)))
            if self._many and (window == 1 or 2 * end <= self._ends[-1]):
                self.anchors = {name: x[:, -1].copy() for name, x in draws.sites.items()}
            with np.errstate(all="ignore"):  # A chain that ran off to infinity is reported later.
                self._close(window, infos, (end - self._ends[window - 1]) / length)
        self.done += count
        return count

    def _record(self, draws: Draws, infos: tuple[Info, ...]) -> Record:
        return Record(infos, draws.sites if self._priced else {})

    def _affordable(self, length: int) -> tuple[int, int]:
        """How many chains of a window are recorded, and for how many of its last chunks."""
        size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(self.record_shapes))
        watched = np.clip(RECORD_BYTES // (size * length), LEAST_WATCHED, MOST_WATCHED)
        watched = min(int(watched), self._chains.count)
        return watched, int(np.clip(RECORD_BYTES // (size * watched), 1, length))

    def _close(self, window: int, latest: Any, unrecorded: float) -> None:
        """The window was `unrecorded` times as long as its record."""
        updates, state = self._chains.updates, self._chains.state
        (infos, draws), self.records = join(self.records, 1), []
        pairs = list(zip(updates, infos, strict=True))
        work = sum(float(update.work(info)) for update, info in pairs) if self._priced else 0.0
        self.spent += work * unrecorded * LEAST_WATCHED / len(infos[0].accepted)
        if window == len(self._ends) - 1:
            self.succeeded = all([bool(update.succeeded(info)) for update, info in pairs])
            self.price = work / max(least_rough_ess(draws), 1)
            tunings = [u.settle(t) for u, t in zip(updates, state.tunings, strict=True)]
        elif self.spent > self._budget:
            self.succeeded, self.chunks = False, self._ends[window]
            return
        else:
            if window >= RESCUE_FROM_WINDOW:
                state, infos = self._rescue(state, infos, latest)
            tunings = [
                u.retune(t, i) for u, t, i in zip(updates, state.tunings, infos, strict=True)
            ]
        self._chains.state = state._replace(tunings=tuple(tunings))

    def _rescue(self, state: State, infos: Any, latest: Any) -> tuple[State, Any]:
        """Restart each stranded chain from a sound one, whose record replaces its own."""

        def among(infos: Any) -> np.ndarray:
            pairs = zip(self._chains.updates, infos, strict=True)
            return np.any([update.stranded(info) for update, info in pairs], axis=0)

        stranded = among(infos)
        sound, watched = np.flatnonzero(~stranded), len(stranded)
        if watched < self._chains.count:
            stranded = np.concatenate([stranded, among(latest)[watched:]])
        if not (len(sound) and stranded.any()):
            return state, infos
        source = np.arange(len(stranded))
        source[stranded] = np.resize(sound, stranded.sum())
        values, tunings = select((state.values, state.tunings), source)
        return state._replace(values=values, tunings=tunings), select(infos, source[:watched])


def _chunks(chains: Chains, steps: int | None) -> int:
    each = chains.steps * chains.thin
    if steps is not None:
        return math.ceil(steps / each)
    # Pooling speeds up tuning, but not the forgetting of a start.
    share = max((FEW_CHAINS / max(chains.count, FEW_CHAINS)) ** 0.5, SHORTEST)
    wanted = max(u.warmup * (share if _is_tuned(u) else 1) for u in chains.updates)
    return max(math.ceil(wanted / each), min(math.ceil(wanted), 4))


def _is_tuned(update: Update) -> bool:
    return bool(jax.tree.leaves(update.initial_tuning()))
