"""A bound kernel for loops that users write themselves."""

import math
import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values, is_traced, to_host
from ppl.errors import ConvergenceWarning, check_count
from ppl.inference.starts import check_start, find_start, given_start
from ppl.inference.transition import Info, Transition, Tuning, merge_steps
from ppl.model.lapack import guarded_jit
from ppl.model.program import Reusable
from ppl.model.target import Target

SHORTEST_WINDOW, MAX_WINDOWS = 25, 6


class State(NamedTuple):
    values: Values
    tunings: tuple[Tuning, ...]


class Outcome(NamedTuple):
    """The share of a step's proposals that met each fate: one number, or one for each kernel."""

    accepted: Array
    diverged: Array
    nan: Array


class Sampler:
    """Pure functions for one chain, in the caller's precision: `jit`, `vmap` and `scan` work."""

    def __init__(self, target: Callable[[], Target], bind: Callable[[Target], Transition]) -> None:
        self._target, self._bind = target, cache(bind)
        self.labels = [update.label for update in self._transition.updates]
        """The kernels that an `Outcome` lists."""
        for doubt in filter(None, (update.doubt for update in self._transition.updates)):
            warnings.warn(doubt, ConvergenceWarning, stacklevel=3)
        self._search = Reusable(lambda key, given: find_start(key, target(), given), False)
        self._step = guarded_jit(lambda key, state: self._advance(key, state, False))
        self._warm_up = cache(lambda steps: Reusable(partial(self._adapt, steps=steps)))

    def init(self, key: Array, values: Values | None = None) -> State:
        """A state at `values`, with a random valid start for each site left out."""
        target = self._target()
        given = given_start(target, values or {})
        start, terms = self._search(key, given)
        if not is_traced(terms):
            check_start(target, to_host(terms), given, {})
        tunings = tuple(update.initial_tuning() for update in self._transition.updates)
        return jax.tree.map(jnp.asarray, State(start, tunings))

    def step(self, key: Array, state: State) -> tuple[State, Outcome]:
        """One step, which never adapts, and what happened in it."""
        return self._step(key, state)[:2]

    def warmup(self, key: Array, state: State, steps: int) -> State:
        """The state after `steps` steps of adaptation, rounded up to whole windows."""
        return self._warm_up(steps)(key, state) if check_count("steps", steps, 0) else state

    @property
    def _transition(self) -> Transition:
        return self._bind(self._target())

    def _adapt(self, key: Array, state: State, steps: int) -> State:
        """In windows of one length, so that they share a compilation. The last is not refitted."""
        windows = min(max(steps // SHORTEST_WINDOW, 1), MAX_WINDOWS)

        def window(state: State, inputs: tuple[Array, Array]) -> tuple[State, None]:
            keys, refit = inputs
            state, infos = jax.lax.scan(lambda s, k: self._advance(k, s, True)[::2], state, keys)
            chain = jax.tree.map(lambda x: x[None], (state.tunings, merge_steps(infos)))
            parts = zip(self._transition.updates, *chain, strict=True)
            fitted = tuple(update.retune(tuning, info) for update, tuning, info in parts)
            tunings = jax.tree.map(lambda new, old: jnp.where(refit, new[0], old), fitted, state[1])
            return State(state.values, tunings), None

        keys = jax.random.split(key, (windows, math.ceil(steps / windows)))
        return jax.lax.scan(window, state, (keys, jnp.arange(windows) < windows - 1))[0]

    def _advance(
        self, key: Array, state: State, adapting: bool
    ) -> tuple[State, Outcome, tuple[Info, ...]]:
        values = self._target().conform(state.values)
        run = self._transition.advance(key, values, state.tunings, 1, adapting)
        shares = jnp.array([[_share(events) for events in info[:3]] for info in run.infos])
        outcome = Outcome(*jnp.squeeze(shares.T))
        return State(values | run.end, run.tunings), outcome, run.infos


def _share(events: Array) -> Array:
    return 0.0 if events is None else jnp.mean(events, dtype=float)
