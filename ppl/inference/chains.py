"""Running many chains of a transition: one compiled program, called in chunks from host threads."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.inference.kernels.cycle import Sweep
from ppl.inference.transition import Compiler, Info, Transition
from ppl.keys import as_key, key_data
from ppl.model.graph import Point, count_operations
from ppl.model.target import KEY, Site

CHUNK_OPERATIONS = 4_500_000  # Enough to hide the cost of a call, and few enough to stay in cache.
MAX_CHUNK_OPERATIONS = 40_000_000
MIN_STEPS = 6
MAX_SEPARATE, MAX_WIDTH = 16, 512
TINY_STEP = 5000  # Operations. XLA compiles a small enough loop whole, which `vmap` would prevent.
RESCUE_FROM_WINDOW = 3  # Until then, a chain may be on its way to a mode of its own.
Progress = Callable[[int], object]


class Chains:
    """Chains in equal *groups*. A group's chains are vmapped, and groups share the cores."""

    def __init__(
        self,
        transition: Transition,
        starts: list[Values],
        recorded: Sequence[Site],
        thin: int,
        rng: np.random.Generator,
        compiler: Compiler,
        longest: int = 1000,
    ) -> None:
        """A chunk is at most `longest` draws."""
        transition = transition.for_recording(frozenset().union(*(s.value.reads for s in recorded)))
        self.updates, self.count = transition.updates, len(starts)
        self._recorded, self._thin = recorded, thin
        tunings = []
        for update in self.updates:
            starts, tuning = update.prepare(starts, compiler)
            tunings.append(tuning)
        self._width = _group_width(transition, self.count)
        self.restart(_stack(starts))
        self._tunings = [_stack([tuple(tunings)] * self._width)] * len(self._values)
        self._streams = rng.spawn(len(self._values))

        self._steps = min(_chunk_steps(transition, recorded, thin, self._width), longest)
        self._transition = transition if thin == 1 else Sweep([(transition, thin)])
        keys = np.zeros((self._width, 2), np.uint32)
        self._program = compiler(self._chunk, keys, self._values[0], self._tunings[0], np.False_)
        self._totals = np.zeros((len(self.updates), 5))

    def warmup_chunks(self, steps: int | None) -> int:
        if steps is not None:
            return math.ceil(steps / (self._steps * self._thin))
        wanted = max(update.warmup for update in self.updates)
        return max(math.ceil(wanted / (self._steps * self._thin)), min(wanted, 4))

    def warm_up(self, chunks: int, progress: Progress) -> bool:
        """Adapt, pooling the tuning between windows. Returns whether every update came out well."""
        windows = _windows(chunks)
        for number, length in enumerate(windows, 1):
            seen: list[list[tuple[Info, ...]]] = [[] for _ in self._values]

            def watch(group: int, chunk: int, draws: Values, infos: Any, seen: Any = seen) -> None:
                seen[group].append(infos)
                progress(1 if group == 0 else 0)

            self._run(length, True, watch)
            infos = _join([_join(chunks, 1) for chunks in seen], 0)
            with np.errstate(all="ignore"):  # A chain that ran off to infinity is reported later.
                if number == len(windows):
                    return all([u.succeeded(i) for u, i in zip(self.updates, infos, strict=True)])
                tunings = _join(self._tunings, 0)
                if number >= RESCUE_FROM_WINDOW:
                    tunings, infos = self._rescue(tunings, infos)
                parts = zip(self.updates, tunings, infos, strict=True)
                self._tunings = self._grouped(tuple(u.retune(t, info) for u, t, info in parts))
        return True

    def restart(self, values: Values) -> None:
        """Move the chains to `values`, which have a row for each. Their tuning stays."""
        self._values = self._grouped(values)

    def places(self) -> list[Values]:
        values = _join(self._values, 0)
        return [_select(values, np.array(chain)) for chain in range(self.count)]

    def draw(self, count: int, progress: Progress) -> dict[str, np.ndarray]:
        """The next `count` draws of every chain, as `(chains, count, ...)`."""
        result = {
            site.name: np.empty((self.count, count, *site.shape), site.value.dtype)
            for site in self._recorded
        }
        totals = np.zeros((len(self._values), *self._totals.shape))

        def store(group: int, chunk: int, draws: Values, infos: tuple[Info, ...]) -> None:
            first, start = group * self._width, chunk * self._steps
            chains, steps = min(self._width, self.count - first), min(self._steps, count - start)
            place = slice(first, first + chains), slice(start, start + steps)
            for name, value in draws.items():
                result[name][place] = np.asarray(value)[:chains, :steps]
            for total, info in zip(totals[group], infos, strict=True):
                length = steps * info.accepted.shape[1] // self._steps
                *events, skipped = (_count(x, chains, length) for x in info[:5])
                total += [chains * length - skipped, *events]
            progress(chains * steps)

        self._run(math.ceil(count / self._steps), False, store)
        self._totals += totals.sum(0)
        return result

    def stats(self) -> dict[str, dict[str, float]]:
        """What happened in each update, over the kept draws."""
        stats: dict[str, dict[str, float]] = {}
        for number, update in enumerate(self.updates, 1):
            steps, accepted, diverged, nan, strained = self._totals[number - 1].tolist()
            stats[f"{update.label} #{number}" if update.label in stats else update.label] = {
                "steps": int(steps),
                "acceptance_rate": accepted / steps if steps else math.nan,
                "divergences": int(diverged),
                "nan_proposals": math.ceil(nan),
                "near_precision_limit": int(strained),
            }
        return stats

    def _chunk(self, keys: Array, values: Values, tunings: Any, adapting: Array) -> Any:
        def chain(key: Array, values: Values, tunings: Any) -> Any:
            run = self._transition.advance(as_key(key), values, tunings, self._steps, adapting)
            wanted = {site.name: site.value for site in self._recorded}
            # Missing observations are drawn here, from a stream that the kernel cannot have used.
            words = jax.random.bits(as_key(~key), (self._steps, 2), "uint32")
            record = jax.vmap(lambda moved: Point(values | moved).evaluate(wanted))
            return values | run.end, run.tunings, record(run.path | {KEY: words}), run.infos

        if self._width > 1:
            return jax.vmap(chain)(keys, values, tunings)
        alone = chain(*jax.tree.map(lambda x: x[0], (keys, values, tunings)))
        return jax.tree.map(lambda x: jnp.asarray(x)[None], alone)

    def _run(
        self, chunks: int, adapting: bool, receive: Callable[[int, int, Values, Any], None]
    ) -> None:
        stop, x64 = threading.Event(), jax.config.jax_enable_x64

        def run_group(group: int) -> None:
            with jax.enable_x64(x64):  # The setting is per thread.
                for chunk in range(chunks):
                    if stop.is_set():
                        return
                    keys = key_data(self._streams[group], self._width)
                    state = self._values[group], self._tunings[group]
                    *state, draws, infos = self._program(keys, *state, np.bool_(adapting))
                    self._values[group], self._tunings[group] = jax.block_until_ready(state)
                    receive(group, chunk, draws, infos)

        with ThreadPoolExecutor(_cores()) as pool:
            try:
                list(pool.map(run_group, range(len(self._values))))
            finally:
                stop.set()  # Ctrl-C then waits for one chunk, not for the whole run.

    def _rescue(self, tunings: Any, infos: Any) -> tuple[Any, Any]:
        """Restart each stranded chain from a sound one, whose record replaces its own."""
        stranded = np.any([u.stranded(i) for u, i in zip(self.updates, infos, strict=True)], axis=0)
        if stranded.all() or not stranded.any():
            return tunings, infos
        source = np.arange(len(stranded))
        source[stranded] = np.resize(source[~stranded], stranded.sum())
        self.restart(_select(_join(self._values, 0), source))
        return _select((tunings, infos), source)

    def _grouped(self, tree: Any) -> list[Any]:
        """Rows for each chain, as rows for each group. Copies of the first fill the last group."""
        rows = np.resize(np.arange(self.count), (math.ceil(self.count / self._width), self._width))
        return [_select(tree, group) for group in rows]


def _windows(chunks: int) -> list[int]:
    """The lengths, in chunks, of the windows of a warm-up. Each but the last ends in tuning."""
    shares = np.array([0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.85])
    ends = np.minimum(np.ceil(shares * chunks), max(chunks - 1, 0))
    return np.diff(np.unique([*ends, chunks])).astype(int).tolist()


def _chunk_steps(transition: Transition, recorded: Sequence[Site], thin: int, width: int) -> int:
    values = [site.value for site in recorded]
    recording = count_operations(values) + sum(var.size for var in values)
    cost = width * (transition.cost * thin + recording + 1)
    longest = min(update.longest_run for update in transition.updates)
    # A run in bulk pays for two extra evaluations, so it is kept long while memory allows.
    shortest = min(MIN_STEPS, MAX_CHUNK_OPERATIONS / cost) if thin == 1 else 1
    return max(int(np.clip(CHUNK_OPERATIONS / cost, shortest, longest)), 1)


def _count(flags: Array, chains: int, steps: int) -> float:
    if flags is None:
        return 0
    part = np.asarray(flags)[:chains, :steps]
    return float(np.count_nonzero(part) if part.dtype == bool else part.sum())


def _group_width(transition: Transition, chains: int) -> int:
    """Chains run apart if they would wait for each other, or if `vmap` would gain nothing."""
    apart = transition.bulk or transition.uneven or transition.cost < TINY_STEP
    if apart and chains <= MAX_SEPARATE:
        return 1
    return math.ceil(chains / (_cores() * math.ceil(chains / (_cores() * MAX_WIDTH))))


def _stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _select(tree: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def _join(trees: list[Any], axis: int) -> Any:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
