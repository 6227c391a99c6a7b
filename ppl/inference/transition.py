"""A kernel bound to a target: pure functions for one chain.

A transition takes a *run* of steps at a time. Nothing else moves during a run, so it may cache a
density or evaluate its steps in bulk; nothing outlives a run, so no cache can go stale.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.arrays import Array, Values

Tuning = Any
Compiler = Callable[..., Callable[..., Any]]
MAX_NAN_SHARE = 0.02


class Info(NamedTuple):
    """What happened at each step: a flag, a share of the elements, or None for never."""

    accepted: Array
    diverged: Array = None
    nan: Array = None
    strained: Array = None  # Close to the limit of floating point.
    skipped: Array = None  # Passed over by a random scan.
    record: Any = None  # What the update's own `tune` wants to know.
    figures: Values | None = None  # For the fit's `sample_stats`.


class Run(NamedTuple):
    path: Values
    """The sites that the transition moves, after each step."""
    end: Values
    """The last of those. Where only this is read, the path need never be stored."""
    tunings: tuple[Tuning, ...]
    infos: tuple[Info, ...]
    """Like `tunings`, one for each of the transition's updates."""


class Transition:
    updates: Sequence["Update"]
    cost: float
    """Counted operations for one step."""
    bulk: bool = False
    """Whether the steps of a run are evaluated side by side."""
    uneven: bool = False
    """Whether the work of a step varies, so that chains in lockstep would wait for each other."""

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        """Take `steps` steps. `adapting` may be traced, so warm-up shares sampling's program."""
        raise NotImplementedError

    def for_recording(self, names: frozenset[str]) -> "Transition":
        """The same transition, given that only these sites will be read from its path."""
        return self


class Update(Transition):
    """A transition that is not made of others, and owns its tuning."""

    label: str
    warmup: int = 200
    """The steps of warm-up that it wants."""
    longest_run: int = 100
    """In steps. Pooled tuning happens only between runs."""
    doubt: str = ""
    """A reason not to trust the fit, which the update came across."""
    settles: frozenset[str] = frozenset()
    """Discrete sites that it cannot leave stuck, so that an element which stays put is certain."""

    @property
    def updates(self) -> Sequence["Update"]:  # type: ignore[override]
        return (self,)

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        path, tuning, info = self.move(key, values, tunings[0], steps, adapting)
        return Run(path, last(path), (tuning,), (info,))

    def move(
        self, key: Array, values: Values, tuning: Tuning, steps: int, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        raise NotImplementedError

    def initial_tuning(self) -> Tuning:
        """All that the update learns lives in a pytree of this structure and these shapes."""
        return ()

    def prepare(self, starts: list[Values], compiler: Compiler) -> tuple[list[Values], Tuning]:
        """A head start for warm-up, worked out on the host. A resumed run skips it."""
        return starts, self.initial_tuning()

    def tune(self, tunings: Tuning, info: Info) -> Tuning:
        """One tuning for all chains, from theirs and a window of `(chains, steps, ...)` infos.

        It must work on NumPy arrays and on tracers alike.
        """
        return jax.tree.map(lambda x: x[0], tunings)

    def retune(self, tunings: Tuning, info: Info) -> Tuning:
        """Each chain's tuning for the next window. Override it to keep a part unshared.

        To bound memory, `info` may hold only the first chains and the window's last steps.
        """
        xp, shared = info.accepted.__array_namespace__(), self.tune(tunings, info)
        return jax.tree.map(lambda new, old: xp.broadcast_to(new, old.shape), shared, tunings)

    def settle(self, tunings: Tuning) -> Tuning:
        """Each chain's tuning for sampling, from what the last window has left."""
        return tunings

    def stranded(self, info: Info) -> np.ndarray:
        """Which chains, after a window of warm-up, have still to reach any mode at all."""
        return np.zeros(len(info.accepted), bool)

    def work(self, info: Info) -> float:
        """The counted operations that all the steps of a window took."""
        return self.cost * info.accepted.size

    def review(self, acceptance_rate: float) -> None:
        """Set `doubt` if this rate, over the kept draws, gives reason to."""

    def succeeded(self, info: Info) -> bool:
        """Whether the last window of warm-up shows that this update suits the posterior."""
        return info.nan is None or bool(np.mean(info.nan) < MAX_NAN_SHARE)


class Stepwise(Update):
    """An update that gains nothing from knowing that several steps follow each other."""

    sites: Sequence[str]

    def step(
        self, key: Array, values: Values, tuning: Tuning, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        """The update's own sites after one step."""
        raise NotImplementedError

    def move(
        self, key: Array, values: Values, tuning: Tuning, steps: int, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        def step(state: tuple[Values, Tuning], key: Array) -> tuple[Any, Any]:
            block, tuning, info = self.step(key, values | state[0], state[1], adapting)
            return (block, tuning), (block, info)

        start = {name: values[name] for name in self.sites}
        (_, tuning), (path, info) = jax.lax.scan(step, (start, tuning), split(key, steps))
        return path, tuning, info


def last(path: Values) -> Values:
    return {name: x[-1] for name, x in path.items()}


def split(key: Array, count: int) -> Array:
    """Keys for `count` steps. Each split costs compilation, so one step gets the key itself."""
    return key[None] if count == 1 else jax.random.split(key, count)


def merge_steps(infos: tuple[Info, ...]) -> tuple[Info, ...]:
    """Infos of `(runs, steps, ...)` as `(runs * steps, ...)`."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), infos)
