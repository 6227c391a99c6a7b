"""The No-U-Turn sampler, from BlackJAX, with a metric pooled over chains."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.errors import ModelError, check_count
from ppl.inference.kernels import metric
from ppl.inference.kernels.base import Kernel
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Info, Update, split
from ppl.model.coordinates import Coordinates
from ppl.model.target import Target

ACCEPTANCE, CAUTIOUS_ACCEPTANCE = 0.8, 0.95


class NUTS(Kernel):
    """Hamiltonian Monte Carlo on the unconstrained scale, for any differentiable block.

    Its metric scales each unknown, and `rank` further directions. By default that is all of them up
    to 100 unknowns, and above that as many as the gradient's cost makes up for.
    """

    def __init__(self, *sites: str, rank: int | None = None) -> None:
        super().__init__(*sites)
        self.rank = None if rank is None else check_count("rank", rank, 0)

    def transition(self, target: Target) -> Update:
        for site in target.select(self.sites):
            if site.support.discrete:
                raise ModelError(
                    f"`{site.name}` is discrete, and NUTS needs a gradient. Use `Gibbs`, `Slice` "
                    f"or `RandomWalk` for it.{site.source}"
                )
        return _NUTS(repr(self), block_coordinates(target, self.sites), self.rank)

    def options(self) -> dict[str, Any]:
        return {"rank": self.rank}


class _Tuning(NamedTuple):
    inverse_mass: Array
    acceptance: Array  # The rate that the step size aims at.
    step: Any  # BlackJAX's dual averaging of the step size.


class _NUTS(Update):
    warmup, longest_run, uneven = 1000, 25, True

    def __init__(self, label: str, coordinates: Coordinates, rank: int | None) -> None:
        self.label, self.coordinates = label, coordinates
        self.cost = coordinates.target.cost  # A run's memory does not grow with its leapfrog steps.
        self.rank = metric.affordable_rank(coordinates.size, self.cost) if rank is None else rank

    def initial_tuning(self) -> _Tuning:
        unit = metric.unit(self.coordinates.size, self.rank)
        return _Tuning(unit, np.array(ACCEPTANCE), _restart(np.log(np.array(0.1))))

    def move(
        self, key: Array, values: Values, tuning: _Tuning, steps: int, adapting: Array
    ) -> tuple[Values, _Tuning, Info]:
        import blackjax
        from blackjax.adaptation.step_size import dual_averaging_adaptation

        kernel, (_, average, _) = (
            blackjax.nuts.build_kernel(),
            dual_averaging_adaptation(tuning.acceptance),
        )

        def log_density(position: Array) -> Array:
            return self.coordinates.evaluate(position, values)[0]

        def step(carry: Any, key: Array) -> tuple[Any, Info]:
            state, sizes = carry
            size = jnp.exp(jnp.where(adapting, sizes.log_step_size, sizes.log_step_size_avg))
            state, info = kernel(key, state, log_density, size, tuning.inverse_mass)
            updated = average(sizes, info.acceptance_rate)
            sizes = jax.tree.map(lambda new, old: jnp.where(adapting, new, old), updated, sizes)
            ends = info.trajectory_leftmost_state, info.trajectory_rightmost_state
            nan = jnp.isnan(ends[0].logdensity) | jnp.isnan(ends[1].logdensity)
            record = state.position, state.logdensity_grad
            return (state, sizes), Info(info.acceptance_rate, info.is_divergent, nan, record=record)

        start = blackjax.nuts.init(self.coordinates.pack(values), log_density)
        (_, sizes), info = jax.lax.scan(step, (start, tuning.step), split(key, steps))
        path, _ = jax.vmap(self.coordinates.unpack, (0, None))(info.record[0], values)
        return path, tuning._replace(step=sizes), info

    def tune(self, tunings: _Tuning, info: Info) -> _Tuning:
        xp, previous = info.accepted.__array_namespace__(), super().tune(tunings, info).inverse_mass
        fitted = metric.fit(info.record[0], info.record[1], previous, self.rank)
        # Dual averaging opens each window with wild steps, so only its second half is evidence.
        steps = info.diverged.shape[1]
        diverging = (steps >= 150) & (info.diverged[:, steps // 2 :].mean() > 0.005)
        acceptance = xp.where(diverging, CAUTIOUS_ACCEPTANCE, tunings.acceptance[0])
        return _Tuning(fitted, acceptance, _restart(tunings.step.log_step_size_avg.mean()))

    def stranded(self, info: Info) -> np.ndarray:
        # Around a mode the gradient averages zero. On a distant slope it hardly varies.
        _, gradient = info.record
        return np.any(np.abs(gradient.mean(1)) > 10 * gradient.std(1), axis=-1)

    def succeeded(self, info: Info) -> bool:
        return bool(np.mean(info.nan) < 0.1)


def _restart(log_size: Array) -> Any:
    from blackjax.adaptation.step_size import DualAveragingAdaptationState

    return DualAveragingAdaptationState(
        log_step_size=log_size,
        log_step_size_avg=log_size,
        step=np.ones(()),
        avg_error=np.zeros(()),
        mu=log_size + 1,
    )
