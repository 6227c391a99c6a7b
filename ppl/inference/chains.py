"""Running many chains of a transition: one compiled program, called a chunk of draws at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.inference.kernels.cycle import Sweep
from ppl.inference.placement import Placement
from ppl.inference.recording import Draws, Recording, Sums, figures
from ppl.inference.transition import Compiler, Info, Transition, Tuning
from ppl.keys import as_key, chunk_key
from ppl.model.graph import Point
from ppl.model.target import KEY

EVENTS = 5  # The leading fields of an `Info`.


class State(NamedTuple):
    """Arrays with a row for each chain."""

    keys: Array
    values: Values
    tunings: tuple[Tuning, ...]
    sums: dict[str, Sums]


class Cue(NamedTuple):
    """What tells one chunk from another."""

    number: Array  # It picks the random numbers.
    adapting: Array = False
    start: Array = 0  # The chunk's draws from `start` to `stop` are kept.
    stop: Array = 0
    first: Array = False  # Whether none has been kept before.


class Chains:
    """Chains always stand at the start of chunk `number`, of which `used` draws have been taken.

    A chunk that was partly used is run again for the rest, so the draws are the same however a run
    is divided or resumed.
    """

    def __init__(
        self,
        transition: Transition,
        state: State,
        recording: Recording,
        thin: int,
        placement: Placement,
        compiler: Compiler,
        steps: int | None = None,
        longest: int = 1000,
    ) -> None:
        """`steps` fixes the draws in a chunk. Otherwise they are at most `longest`."""
        transition = transition.for_recording(recording.reads)
        self.updates, self.count, self.thin = transition.updates, len(state.keys), thin
        self._recording, self._placement = recording, placement
        self._width = placement.width(transition, self.count)
        self._size = self._width * len(placement.devices)
        cost = self._width * (transition.cost * thin + recording.cost + 1)
        longest = min(longest, *(update.longest_run for update in self.updates))
        self.steps = steps or placement.steps(cost, thin, longest)
        self._transition = transition if thin == 1 else Sweep([(transition, thin)])
        self.number = self.used = 0
        self.totals = np.zeros((len(self.updates), EVENTS))

        example = select(state, np.zeros(self._width, int))
        self._program: Any = compiler(self._chunk, _words(Cue(0), 1), example, rows=placement.rows)
        self.state = state

    @property
    def state(self) -> State:
        return select(join(self._placement.fetch(self._groups), 0), slice(self.count))

    @state.setter
    def state(self, state: State) -> None:
        # Copies of the first chains fill the last group.
        rows = np.resize(np.arange(self.count), (math.ceil(self.count / self._size), self._size))
        self._groups = [self._placement.put(select(_in_precision(state), row)) for row in rows]

    @property
    def shapes(self) -> tuple[Draws, tuple[Info, ...]]:
        """The shapes and types of a chunk's results, less the axis of chains."""
        results = self._program.shapes[1:]
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), results)

    def restart(self, state: State) -> None:
        """Put the chains elsewhere, with random numbers that they have not used."""
        self.state, self.number, self.used = state, self.number + 1, 0

    def room(self, draws: int) -> Draws:
        def empty(x: Any) -> np.ndarray:
            return np.empty((self.count, draws, *x.shape[1:]), x.dtype)

        return jax.tree.map(empty, self.shapes[0])

    def skip(
        self,
        chunks: int,
        adapting: bool,
        watched: int = 0,
        wanted: Callable[[Draws, tuple[Info, ...]], Any] = lambda *results: results,
    ) -> Any:
        """Run chunks of warm-up. Gives the `wanted` part of the first `watched` chains' results."""
        seen: list[list[Any]] = [[] for _ in range(math.ceil(watched / self._size))]

        def receive(group: int, cue: Cue, draws: Draws, infos: Any) -> None:
            if group < len(seen):
                rows = np.arange(min(self._size, watched - group * self._size))
                seen[group].append(select(self._placement.fetch(wanted(draws, infos)), rows))

        self._run([Cue(self.number + k, adapting) for k in range(chunks)], receive)
        self.number, self.used = self.number + chunks, 0
        return join([join(parts, 1) for parts in seen], 0) if seen else None

    def draw(self, room: Draws, start: int, stop: int) -> None:
        """Fill the draws of `room` from `start` to `stop`."""
        end, steps = self.used + stop - start, self.steps
        cues = [
            Cue(
                self.number + k, False, max(self.used - at, 0), min(end - at, steps), k + start == 0
            )
            for k, at in enumerate(range(0, end, steps))
        ]
        totals = np.zeros((len(self._groups), *self.totals.shape))
        shelves = jax.tree.leaves(room)

        def receive(group: int, cue: Cue, draws: Draws, infos: Any) -> None:
            flags = [flag for info in infos for flag in info[:EVENTS]]
            leaves, flags = self._placement.fetch((jax.tree.leaves(draws), flags))
            first, at = group * self._size, start - self.used + (cue.number - self.number) * steps
            chains = min(self._size, self.count - first)
            place = slice(first, first + chains), slice(at + cue.start, at + cue.stop)
            for shelf, leaf in zip(shelves, leaves, strict=True):
                shelf[place] = leaf[:chains, cue.start : cue.stop]
            for update, total in enumerate(totals[group]):
                own = flags[update * EVENTS : (update + 1) * EVENTS]
                each = own[0].shape[1] // steps
                span = slice(chains), slice(each * cue.start, each * cue.stop)
                *events, skipped = (0 if x is None else _count(x[span]) for x in own)
                total += [chains * each * (cue.stop - cue.start) - skipped, *events]

        self._run(cues, receive)
        self.totals += totals.sum(0)
        self.number, self.used = self.number + end // steps, end % steps

    def stats(self) -> dict[str, dict[str, float]]:
        """What happened in each update, over the kept draws."""
        stats: dict[str, dict[str, float]] = {}
        for number, update in enumerate(self.updates, 1):
            steps, accepted, diverged, nan, strained = self.totals[number - 1].tolist()
            stats[f"{update.label} #{number}" if update.label in stats else update.label] = {
                "steps": int(steps),
                "acceptance_rate": accepted / steps if steps else math.nan,
                "divergences": int(diverged),
                "nan_proposals": math.ceil(nan),
                "near_precision_limit": int(strained),
            }
        return stats

    def _run(self, cues: list[Cue], receive: Callable[[int, Cue, Draws, Any], None]) -> None:
        placement = self._placement
        words = [placement.put(_words(cue, len(placement.devices))) for cue in cues]

        def launch(group: int) -> Iterator[Any]:
            for cue, word in zip(cues, words, strict=True):
                before = self._groups[group]
                (values, tunings, sums), *results = self._program(word, before)
                if 0 < cue.stop < self.steps:
                    values, tunings = before.values, before.tunings
                self._groups[group] = State(before.keys, values, tunings, sums)
                yield cue, *results

        def work(group: int) -> None:
            for results in placement.pipeline(launch(group)):
                receive(group, *results)

        placement.each(work, len(self._groups))

    def _chunk(self, words: Array, states: State) -> Any:
        cue, recording, steps = Cue(*words[0]), self._recording, np.arange(self.steps)

        def chain(state: State) -> Any:
            key, values = chunk_key(state.keys, cue.number), state.values
            adapting = cue.adapting > 0
            run = self._transition.advance(as_key(key), values, state.tunings, self.steps, adapting)
            wanted = {site.name: site.value for site in recording.sites}
            # Missing observations are drawn here, from a stream that the kernel cannot have used.
            noise = jax.random.bits(as_key(~key), (self.steps, 2), "uint32")
            record = jax.vmap(lambda moved: Point(values | moved).evaluate(wanted))
            drawn, kept = record(run.path | {KEY: noise}), (cue.start <= steps) & (steps < cue.stop)
            sums = {name: own.add(drawn[name], kept, cue.first) for name, own in state.sums.items()}
            stored = {name: recording.stored(name, x) for name, x in drawn.items()}
            draws = Draws(stored, figures(run.infos, self.steps))
            return (values | run.end, run.tunings, sums), draws, run.infos

        if self._width > 1:
            return jax.vmap(chain)(states)
        return jax.tree.map(lambda x: jnp.asarray(x)[None], chain(select(states, 0)))


def prepare(
    transition: Transition, starts: list[Values], compiler: Compiler
) -> tuple[Values, tuple[Tuning, ...]]:
    """The values and tunings with which chains begin warm-up."""
    tunings = []
    for update in transition.updates:
        starts, tuning = update.prepare(starts, compiler)
        tunings.append(tuning)
    shared = jax.tree.map(lambda x: np.broadcast_to(x, (len(starts), *np.shape(x))), tunings)
    return stack(starts), tuple(shared)


def stack(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def select(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def join(trees: list[Any], axis: int) -> Any:
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, axis), *trees)


def _in_precision(tree: Any) -> Any:
    return jax.tree.map(lambda x: np.asarray(x, jax.dtypes.canonicalize_dtype(x.dtype)), tree)


def _words(cue: Cue, devices: int) -> np.ndarray:
    return np.array([cue] * devices, np.uint32)


def _count(flags: np.ndarray) -> float:
    return float(np.count_nonzero(flags) if flags.dtype == bool else flags.sum(dtype=float))
