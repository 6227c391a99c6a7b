"""Draws that do not depend on their sites' present values, as an update."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.inference.conditionals import derive
from ppl.inference.transition import Info, Tuning, Update
from ppl.model.target import Target


class Draws(Update):
    bulk = True
    reads: frozenset[str]

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        """As a `Conditional` does."""
        raise NotImplementedError

    def move(
        self, key: Array, values: Values, tuning: Tuning, steps: int, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        path, info = self.along(key, values, {}, steps)
        return path, tuning, info

    def along(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        """A draw for each step of the other sites' `path`."""
        drawn, info = self.draw(key, values, path, steps)
        # Staying put where no draw can be computed depends on the others alone, so it is valid.
        keep = jax.vmap(jnp.where, (0, 0, None))
        return {name: keep(info.accepted, x, values[name]) for name, x in drawn.items()}, info


class ExactDraw(Draws):
    """From a derived conditional."""

    def __init__(self, label: str, target: Target, sites: Sequence[str], memoryless: bool) -> None:
        """It is `memoryless` if no other update depends on what it drew."""
        self.label, self.conditional = label, derive(target, sites)
        self.cost, self.reads = self.conditional.cost, target.touching(sites).reads
        if memoryless:
            self.warmup, self.longest_run = 1, 1000
        if not any(site.support.discrete for site in target.select(self.reads - set(sites))):
            self.settles = frozenset(sites)

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        return self.conditional.draw(key, values, path, steps)
