"""Kernels one after another."""

from collections.abc import Sequence

import jax

from ppl.arrays import Array, Values
from ppl.inference.kernels.base import Kernel, Line, check_kernel_type
from ppl.inference.transition import Info, Run, Transition, Tuning, merge_steps
from ppl.model.target import Target


class Cycle(Kernel):
    """A systematic scan: each step runs every kernel in turn. Their sites may overlap."""

    def __init__(self, *kernels: Kernel) -> None:
        for kernel in kernels:
            check_kernel_type(kernel)
        self.kernels = kernels
        super().__init__(*(site for kernel in kernels for site in kernel.sites))

    def transition(self, target: Target) -> Transition:
        parts = [kernel.transition(target) for kernel in self.kernels]
        return parts[0] if len(parts) == 1 else Sweep([(part, 1) for part in parts])

    def lines(self) -> list[Line]:
        return [line for kernel in self.kernels for line in kernel.lines()]

    def __repr__(self) -> str:
        return self._call(*self.kernels)


class Sweep(Transition):
    """One step is a run of each part, of its own length."""

    def __init__(self, parts: Sequence[tuple[Transition, int]]) -> None:
        self.parts = parts
        self.updates = [update for part, _ in parts for update in part.updates]
        self.uneven = any(part.uneven for part, _ in parts)
        self.cost = sum(part.cost * length for part, length in parts)

    def visited(self, key: Array, adapting: Array) -> Sequence[tuple[Transition, int]]:
        return self.parts

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        def step(state: tuple[Values, tuple[Tuning, ...]], keys: Array) -> tuple[Array, Array]:
            values, waiting = state
            moved: Values = {}
            tunings: list[Tuning] = []
            infos: list[Info] = []
            for (part, length), key in zip(self.visited(keys[-1], adapting), keys, strict=False):
                own, waiting = waiting[: len(part.updates)], waiting[len(part.updates) :]
                run = part.advance(key, values | moved, own, length, adapting)
                moved |= run.end
                tunings += run.tunings
                infos += run.infos
            return (values | moved, tuple(tunings)), (moved, tuple(infos))

        keys = jax.random.split(key, (steps, len(self.parts) + 1))
        (values, tunings), (path, infos) = jax.lax.scan(step, (values, tunings), keys)
        return Run(path, {name: values[name] for name in path}, tunings, merge_steps(infos))
