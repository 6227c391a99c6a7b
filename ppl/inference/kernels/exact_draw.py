"""Draws from a derived conditional, as an update."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.inference.conditionals import derive
from ppl.inference.transition import Info, Tuning, Update
from ppl.model.target import Target


class ExactDraw(Update):
    bulk = True

    def __init__(self, label: str, target: Target, sites: Sequence[str], memoryless: bool) -> None:
        """It is `memoryless` if no other update depends on what it drew."""
        self.label, self.conditional = label, derive(target, sites)
        self.cost = self.conditional.cost
        if memoryless:
            self.warmup, self.longest_run = 1, 1000
        neighbours = frozenset().union(*(term.reads for term in target.touching(sites).terms))
        if not any(site.support.discrete for site in target.select(neighbours - set(sites))):
            self.settles = frozenset(sites)

    def move(
        self, key: Array, values: Values, tuning: Tuning, steps: int, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        path, info = self.along(key, values, {}, steps)
        return path, tuning, info

    def along(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        """A draw for each step of the other sites' `path`."""
        drawn, info = self.conditional.draw(key, values, path, steps)
        # Staying put where no draw can be computed depends on the others alone, so it is valid.
        keep = jax.vmap(jnp.where, (0, 0, None))
        return {name: keep(info.accepted, x, values[name]) for name, x in drawn.items()}, info
