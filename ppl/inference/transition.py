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
    """What happened at each step."""

    accepted: Array
    diverged: Array
    nan: Array
    strained: Array = None  # Whether the step came close to the limit of floating point.
    position: Array = None  # For tuning, as is the gradient.
    gradient: Array = None


class Run(NamedTuple):
    path: Values
    """The sites that the transition moves, after each step."""
    tunings: tuple[Tuning, ...]
    infos: tuple[Info, ...]
    """Like `tunings`, one for each of the transition's updates."""

    @property
    def end(self) -> Values:
        return jax.tree.map(lambda x: x[-1], self.path)


class Transition:
    updates: Sequence["Update"]
    cost: float
    """Counted operations for one step."""
    bulk: bool = False
    """Whether the steps of a run are evaluated side by side."""

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        """Take `steps` steps. `adapting` may be traced, so warm-up shares sampling's program."""
        raise NotImplementedError


class Update(Transition):
    """A transition that is not made of others, and owns its tuning."""

    label: str
    warmup: int = 200
    """The steps of warm-up that it wants."""
    longest_run: int = 100
    """In steps. Pooled tuning happens only between runs."""
    uneven: bool = False
    """Whether the work of a step varies, so that chains in lockstep would wait for each other."""
    doubt: str = ""
    """A reason not to trust the fit, which `prepare` came across."""

    @property
    def updates(self) -> Sequence["Update"]:  # type: ignore[override]
        return (self,)

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        path, tuning, info = self.move(key, values, tunings[0], steps, adapting)
        return Run(path, (tuning,), (info,))

    def move(
        self, key: Array, values: Values, tuning: Tuning, steps: int, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        raise NotImplementedError

    def initial_tuning(self) -> Tuning:
        return ()

    def prepare(self, starts: list[Values], compiler: Compiler) -> tuple[list[Values], Tuning]:
        """A head start for warm-up, worked out on the host."""
        return starts, self.initial_tuning()

    def tune(self, tunings: Tuning, info: Info) -> Tuning:
        """One tuning for all chains, from theirs and a window of `(chains, steps, ...)` infos.

        It must work on NumPy arrays and on tracers alike.
        """
        return jax.tree.map(lambda x: x[0], tunings)

    def stranded(self, info: Info) -> np.ndarray:
        """Which chains, after a window of warm-up, have still to reach any mode at all."""
        return np.zeros(len(info.accepted), bool)

    def succeeded(self, info: Info) -> bool:
        """Whether the last window of warm-up shows that this update suits the posterior."""
        return bool(np.mean(info.nan) < MAX_NAN_SHARE)


def tuning_windows(runs: int, shortest: int = 1) -> list[int]:
    """The lengths, in runs, of the windows of a warm-up. Each but the last ends in tuning."""
    shares, units = np.array([0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.85]), runs // shortest
    ends = shortest * np.minimum(np.ceil(shares * units), max(units - 1, 0))
    return np.diff(np.unique([*ends, runs])).astype(int).tolist()


def merge_steps(infos: tuple[Info, ...]) -> tuple[Info, ...]:
    """Infos of `(runs, steps, ...)` as `(runs * steps, ...)`."""
    return jax.tree.map(lambda x: x.reshape(x.shape[0] * x.shape[1], *x.shape[2:]), infos)
