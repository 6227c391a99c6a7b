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

    def transition(self, target: Target) -> Update:
        return _Gibbs(repr(self), derive(target, self.sites), target.isolates(self.sites))


class _Gibbs(Update):
    bulk = True

    def __init__(self, label: str, conditional: Conditional, isolated: bool) -> None:
        self.label, self.conditional, self.cost = label, conditional, conditional.cost
        if isolated:
            self.warmup, self.longest_run = 0, 1000

    def move(
        self, key: Array, values: Values, tuning: Tuning, steps: int, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        path, failed = redraw(self.conditional, key, values, {}, steps)
        return path, tuning, Info(~failed, jnp.zeros(steps, bool), failed)


def redraw(
    conditional: Conditional, key: Array, values: Values, path: Values, steps: int
) -> tuple[Values, Array]:
    """A draw for each step of the other sites' `path`, and whether it could not be computed.

    The block then stays put. That depends on the other sites alone, so it keeps the posterior.
    """
    drawn = conditional.draw(key, values, path, steps)
    failed = jnp.isnan(jnp.hstack([x.reshape(steps, -1)[:, :1] for x in drawn.values()])).any(1)
    keep = jax.vmap(jnp.where, (0, None, 0))
    return {name: keep(failed, values[name], x) for name, x in drawn.items()}, failed
