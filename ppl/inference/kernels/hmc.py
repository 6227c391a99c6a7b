"""Hamiltonian Monte Carlo with trajectories of one length for all chains."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array
from ppl.hardware import Hardware
from ppl.inference.diagnostics import rough_ess
from ppl.inference.kernels import metric
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.hamiltonian import Hamiltonian, Leapfrog, Tuning
from ppl.inference.kernels.nuts import NUTS
from ppl.inference.transition import Info

REACH = 2.25
"""In standard deviations: for a normal, this longest time maximises the ChEES criterion."""
FIRST_STEPS, MAX_STEPS = 16, 1024
GOLDEN = (5**0.5 - 1) / 2
MIN_EFFICIENCY = 0.05


class Length(NamedTuple):
    time: Array
    most: Array  # Leapfrog steps. It rises by windows, so that a poor first metric costs little.
    phase: Array
    """The share of `time` that the next trajectory takes. It runs evenly through (0, 1)."""


class _FixedLength(Leapfrog):
    def initial_tuning(self) -> Tuning:
        length = Length(*map(np.array, (REACH, float(FIRST_STEPS), GOLDEN)))
        return super().initial_tuning()._replace(length=length)

    def travel(
        self, key: Array, state: Any, log_density: Any, tuning: Tuning
    ) -> tuple[Any, Any, Array, Tuning]:
        import blackjax

        kernel, size, length = blackjax.hmc.build_kernel(), jnp.exp(tuning.step.log), tuning.length
        steps = 1 + (length.phase * jnp.minimum(length.time / size, length.most)).astype(int)
        state, info = kernel(key, state, log_density, size, tuning.inverse_mass, steps)
        nan = jnp.isnan(info.proposal.logdensity)
        length = length._replace(phase=(length.phase + GOLDEN) % 1)
        return state, info, nan, tuning._replace(length=length)

    def tune(self, tunings: Tuning, info: Info) -> Tuning:
        xp, tuning = info.accepted.__array_namespace__(), super().tune(tunings, info)
        time = REACH * xp.maximum(metric.widest_spread(info.record[0], tuning.inverse_mass), 1)
        most = xp.minimum(4 * tuning.length.most, MAX_STEPS)
        return tuning._replace(length=Length(time, most, tuning.length.phase))

    def succeeded(self, info: Info) -> bool:
        efficiency = rough_ess(info.record[0]).min() / info.accepted.size
        return super().succeeded(info) and bool(efficiency >= MIN_EFFICIENCY)


class HMC(Hamiltonian):
    """`NUTS` for many chains: at each step all take the same number of gradients, so none waits.

    The number varies from step to step, up to what crosses the posterior's widest direction.
    """

    update = _FixedLength


def lockstep_first(plans: Iterable[Kernel]) -> Iterator[Kernel]:
    """For many chains, each plan that uses `NUTS` is first tried with `HMC` in its place."""
    for plan in plans:
        if Hardware.current().many_chains and repr(other := _in_lockstep(plan)) != repr(plan):
            yield other
        yield plan


def _in_lockstep(part: Any) -> Any:
    if isinstance(part, NUTS):
        kernel = HMC(*part.sites, rank=part.rank)
        return kernel.because(part.reason).unless_dearer_than(part.fair_price)
    if isinstance(part, Kernel):
        part = copy.copy(part)
        vars(part).update({name: _in_lockstep(x) for name, x in vars(part).items()})
    return tuple(map(_in_lockstep, part)) if type(part) is tuple else part
