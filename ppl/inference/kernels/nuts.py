"""The No-U-Turn sampler, from BlackJAX, with a metric pooled over chains."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.inference.kernels.base import Kernel
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Info, Update
from ppl.model.coordinates import Coordinates
from ppl.model.target import Target

MAX_DENSE = 100
ACCEPTANCE, CAUTIOUS_ACCEPTANCE = 0.8, 0.95


class NUTS(Kernel):
    """Hamiltonian Monte Carlo on the unconstrained scale, for any differentiable block."""

    def transition(self, target: Target) -> Update:
        return _NUTS(repr(self), block_coordinates(target, self.sites))


class _Tuning(NamedTuple):
    inverse_mass: Array
    acceptance: Array  # The rate that the step size aims at.
    step: Any  # BlackJAX's dual averaging of the step size.


class _NUTS(Update):
    warmup, longest_run, uneven = 1000, 25, True

    def __init__(self, label: str, coordinates: Coordinates) -> None:
        self.label, self.coordinates = label, coordinates
        self.cost = coordinates.target.cost  # A run's memory does not grow with its leapfrog steps.

    def initial_tuning(self) -> _Tuning:
        size = self.coordinates.size
        metric = np.eye(size) if 1 < size <= MAX_DENSE else np.ones(size)
        return _Tuning(metric, np.array(ACCEPTANCE), _restart(np.log(np.array(0.1))))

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
            seen = Info(
                info.acceptance_rate,
                info.is_divergent,
                nan,
                position=state.position,
                gradient=state.logdensity_grad,
            )
            return (state, sizes), seen

        start = blackjax.nuts.init(self.coordinates.pack(values), log_density)
        (_, sizes), info = jax.lax.scan(step, (start, tuning.step), jax.random.split(key, steps))
        path, _ = jax.vmap(self.coordinates.unpack, (0, None))(info.position, values)
        return path, tuning._replace(step=sizes), info

    def tune(self, tunings: _Tuning, info: Info) -> _Tuning:
        xp = info.position.__array_namespace__()
        metric = _fisher_metric(info.position, info.gradient, tunings.inverse_mass[0])
        # Dual averaging opens each window with wild steps, so only its second half is evidence.
        steps = info.diverged.shape[1]
        diverging = (steps >= 150) & (info.diverged[:, steps // 2 :].mean() > 0.005)
        acceptance = xp.where(diverging, CAUTIOUS_ACCEPTANCE, tunings.acceptance[0])
        return _Tuning(metric, acceptance, _restart(tunings.step.log_step_size_avg.mean()))

    def stranded(self, info: Info) -> np.ndarray:
        # Around a mode the gradient averages zero. On a distant slope it hardly varies.
        return np.any(np.abs(info.gradient.mean(1)) > 10 * info.gradient.std(1), axis=-1)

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


def _fisher_metric(positions: Array, gradients: Array, previous: Array) -> Array:
    """The geometric mean of the draws' covariance and the inverse of their gradients'.

    For a normal posterior that is exact as soon as the draws span the space.
    """
    xp, size = positions.__array_namespace__(), positions.shape[-1]
    x, g = ((a - a.mean(1, keepdims=True)).reshape(-1, size) for a in (positions, gradients))
    old = xp.diag(previous) if previous.ndim == 2 else previous
    spread, steepness = (x**2).mean(0), xp.nan_to_num((g**2).mean(0), posinf=0)
    # A gradient that never changes, as under a flat density, says nothing of the scale.
    informative = steepness * spread > 1e-12
    variance = xp.where(informative, xp.sqrt(spread / xp.where(informative, steepness, 1)), old)
    if previous.ndim == 1:
        return variance
    if len(x) < 4 * size:
        return xp.diag(variance)
    scales, ridge = xp.sqrt(variance), 1e-5 * xp.eye(size)
    x, g = x / scales, xp.where(informative, g * scales, 0)
    draws, slopes = x.T @ x / len(x) + ridge, g.T @ g / len(g) + ridge + xp.diag(~informative)

    def power(matrix: Array, exponent: float) -> Array:
        values, vectors = xp.linalg.eigh(matrix)
        return vectors * xp.maximum(values, 1e-14 * values[-1]) ** exponent @ vectors.T

    root, inverse = power(slopes, 0.5), power(slopes, -0.5)
    return inverse @ power(root @ draws @ root, 0.5) @ inverse * xp.outer(scales, scales)
