"""Drawing every site from the prior, in the model's order."""

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Shape, Values
from ppl.distributions.base import Distribution
from ppl.model.data import Dataset
from ppl.model.primitives import Run


class _Simulation(Run):
    def __init__(self, dataset: Dataset, key: Array, given: Values) -> None:
        super().__init__(dataset)
        self.key, self.given = key, given
        self.values: Values = {}

    def sample(self, distribution: Distribution, shape: Shape, obs: Array | None) -> Array:
        if self.name in self.given:
            dtype = int if distribution.support.discrete else float
            value = jnp.broadcast_to(jnp.asarray(self.given[self.name]).astype(dtype), shape)
        elif not distribution.drawable:
            family = type(distribution).__name__
            raise self.error(f"is {family}, which cannot be drawn from. Fix it with `given`")
        else:
            value = distribution.draw(jax.random.fold_in(self.key, len(self.values)), shape)
        self.values[self.name] = value
        return value

    def deterministic(self, value: Array) -> None:
        self.values[self.name] = value

    def factor(self, log_weight: Array) -> None:
        raise self.error("is a factor, so the model cannot be simulated exactly")


def simulate_once(dataset: Dataset, key: Array, given: Values) -> Values:
    """One joint draw of every site, with those in `given` held fixed."""
    run = _Simulation(dataset, key, given)
    run.call()
    return run.values
