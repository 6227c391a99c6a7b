"""Exact draws from a derived conditional."""

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.inference.conditionals import Conditional, derive
from ppl.inference.kernels.base import Kernel
from ppl.inference.transition import Info, Tuning, Update
from ppl.model.target import Target


class Gibbs(Kernel):
    """One exact joint draw of the sites given all others. Raises `NotConjugateError` if none."""

    def transition(self, target: Target) -> "ExactDraw":
        return ExactDraw(repr(self), derive(target, self.sites), target.isolates(self.sites))


class ExactDraw(Update):
    bulk = True

    def __init__(self, label: str, conditional: Conditional, memoryless: bool) -> None:
        """It is `memoryless` if no other update depends on what it drew."""
        self.label, self.conditional, self.cost = label, conditional, conditional.cost
        if memoryless:
            self.warmup, self.longest_run = 1, 1000

    def move(
        self, key: Array, values: Values, tuning: Tuning, steps: int, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        path, info = self.along(key, values, {}, steps)
        return path, tuning, info

    def along(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        """A draw for each step of the other sites' `path`."""
        drawn, error = self.conditional.draw(key, values, path, steps)
        # Staying put where no draw can be computed depends on the others alone, so it is valid.
        failed, keep = ~(error < 1), jax.vmap(jnp.where, (0, None, 0))
        info = Info(~failed, jnp.zeros(steps, bool), failed, strained=error > 0.01)
        return {name: keep(failed, values[name], x) for name, x in drawn.items()}, info
