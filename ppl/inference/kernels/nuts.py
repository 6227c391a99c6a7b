"""The No-U-Turn sampler, from BlackJAX."""

from typing import Any

import jax.numpy as jnp

from ppl.arrays import Array
from ppl.inference.kernels.hamiltonian import Hamiltonian, Leapfrog, Tuning


class _NoUTurn(Leapfrog):
    uneven = True

    def travel(
        self, key: Array, state: Any, log_density: Any, tuning: Tuning
    ) -> tuple[Any, Any, Array, Tuning]:
        import blackjax

        kernel, size = blackjax.nuts.build_kernel(), jnp.exp(tuning.step.log)
        state, info = kernel(key, state, log_density, size, tuning.inverse_mass)
        ends = info.trajectory_leftmost_state, info.trajectory_rightmost_state
        return state, info, jnp.isnan(ends[0].logdensity) | jnp.isnan(ends[1].logdensity), tuning


class NUTS(Hamiltonian):
    """Hamiltonian Monte Carlo on the unconstrained scale, for any differentiable block.

    Its metric scales each unknown, and `rank` further directions. By default that is all of them up
    to 100 unknowns, and above that as many as the gradient's cost makes up for.
    """

    update = _NoUTurn
