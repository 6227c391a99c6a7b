"""A transition that runs in other variables."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from ppl.arrays import Array, Values, to_host
from ppl.inference.kernels.modes import FromModes
from ppl.inference.transition import Compiler, Run, Transition, Tuning, last

Change = Callable[[Values], Values]


class Changed(Transition):
    """`forward` and `backward` take all the sites' values, and return those that they change."""

    def __init__(self, inner: Transition, forward: Change, backward: Change) -> None:
        self.inner, self.forward, self.backward = inner, forward, backward
        self.updates, self.bulk, self.uneven = inner.updates, inner.bulk, inner.uneven
        self.cost = inner.cost
        for update in self.updates:
            if isinstance(update, FromModes):  # The one head start that reads and moves any site.
                update.prepare = partial(self._prepare, update.prepare)  # type: ignore[method-assign]

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        changed = values | self.forward(values)
        run = self.inner.advance(key, changed, tunings, steps, adapting)
        carried = jax.vmap(lambda moved: self.backward(changed | moved))(run.path)
        return run._replace(path=run.path | carried, end=run.end | last(carried))

    def _prepare(self, prepare: Any, starts: list[Values], compiler: Compiler) -> Any:
        forward, backward = (
            compiler(f, starts[0], optimised=False) for f in (self.forward, self.backward)
        )
        starts, tuning = prepare([start | to_host(forward(start)) for start in starts], compiler)
        return [start | to_host(backward(start)) for start in starts], tuning
