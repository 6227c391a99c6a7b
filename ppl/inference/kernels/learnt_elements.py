"""Independence proposals for each element on its own, learnt in warm-up."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.inference.kernels.random_walk import ElementWalk
from ppl.inference.kernels.stride import Scale
from ppl.inference.transition import Info, Stepwise
from ppl.inference.turns import ByColour


class _Fit(NamedTuple):
    centre: Array
    spread: Array
    walk: Scale | None


class LearntElements(Stepwise):
    """Proposes from a Student-t of 2 degrees of freedom on the unconstrained scale.

    A random-walk move comes first, which frees an element from where the fit is too thin.
    """

    warmup = 1000

    def __init__(self, label: str, turns: ByColour) -> None:
        self.label, self.turns, self.walk = label, turns, ElementWalk(label, turns, None)
        self.sites, self.cost = self.walk.sites, 2 * self.walk.cost

    def initial_tuning(self) -> _Fit:
        shape = self.turns.shape
        return _Fit(np.zeros(shape), np.ones(shape), self.walk.initial_tuning())

    def step(
        self, key: Array, values: Values, tuning: _Fit, adapting: Array
    ) -> tuple[Values, _Fit, Info]:
        coordinates, (walk_key, key) = self.turns.coordinates, jax.random.split(key)
        walked, walk, _ = self.walk.step(walk_key, values, tuning.walk, adapting)
        values = values | walked
        level, chance = jax.random.uniform(key, (2, coordinates.size))
        drawn = tuning.centre + tuning.spread * (2 * level - 1) / jnp.sqrt(2 * level * (1 - level))

        def log_proposal(to: Array, _: Array) -> Array:
            return -1.5 * jnp.log(2 + ((to - tuning.centre) / tuning.spread) ** 2)

        start = coordinates.enter(key, values)
        end, _, info = self.turns.metropolis(
            start, values, jnp.log(chance), lambda *_: drawn, log_proposal
        )
        block = coordinates.moved(start, end, values)
        return block, tuning._replace(walk=walk), info._replace(record=end)

    def tune(self, tunings: _Fit, info: Info) -> _Fit:
        xp = info.record.__array_namespace__()
        low, centre, high = xp.quantile(info.record, np.array([0.15, 0.5, 0.85]), axis=(0, 1))
        spread = xp.where(high > low, (high - low) / 2.2, tunings.spread[0])
        return _Fit(centre, spread, self.walk.tune(tunings.walk, info))
