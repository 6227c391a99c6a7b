"""A bound kernel for loops that users write themselves."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.inference.starts import find_start
from ppl.inference.transition import Info, Transition, Tuning, merge_steps, tuning_windows
from ppl.model.target import Target


class State(NamedTuple):
    values: Values
    tunings: tuple[Tuning, ...]


class Sampler:
    """Pure functions for one chain, in the caller's precision: `jit`, `vmap` and `scan` work."""

    def __init__(self, target: Callable[[], Target], bind: Callable[[Target], Transition]) -> None:
        self._target, self._bind = target, cache(bind)
        self._bind(target())

    def init(self, key: Array, values: Values | None = None) -> State:
        """A state at `values`, with a random valid start for each site left out."""
        target = self._target()
        start = target.conform(values or {})
        if start.keys() != target.sites.keys():
            start, _ = find_start(key, target, start)
        tunings = tuple(update.initial_tuning() for update in self._bind(target).updates)
        return jax.tree.map(jnp.asarray, State(start, tunings))

    def step(self, key: Array, state: State) -> tuple[State, tuple[Info, ...]]:
        """One step, which never adapts, and what happened in each of the kernel's updates."""
        state, infos = self._advance(key, state, False)
        return state, tuple(Info(*(jnp.squeeze(x) for x in info[:3])) for info in infos)

    def warmup(self, key: Array, state: State, steps: int) -> State:
        """The state after `steps` steps of adaptation."""
        updates, lengths = self._bind(self._target()).updates, tuning_windows(steps, shortest=25)
        for k, length in enumerate(lengths, 1):
            keys = jax.random.split(jax.random.fold_in(key, k), length)
            state, infos = jax.lax.scan(lambda s, key: self._advance(key, s, True), state, keys)
            if k < len(lengths):
                chains = jax.tree.map(lambda x: x[None], (state.tunings, merge_steps(infos)))
                tunings = tuple(u.tune(t, i) for u, t, i in zip(updates, *chains, strict=True))
                state = State(state.values, jax.tree.map(jnp.asarray, tunings))
        return state

    def _advance(self, key: Array, state: State, adapting: bool) -> tuple[State, tuple[Info, ...]]:
        run = self._bind(self._target()).advance(key, state.values, state.tunings, 1, adapting)
        return State(state.values | run.end, run.tunings), run.infos
