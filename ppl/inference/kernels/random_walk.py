"""Random-walk Metropolis."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.stride import Scale, Stride
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Info, Run, Stepwise, Tuning, Update
from ppl.inference.turns import ByColour
from ppl.model.coordinates import Coordinates
from ppl.model.target import Target


class RandomWalk(Kernel):
    """Metropolis with normal steps on the unconstrained scale. Integer sites take integer steps.

    The steps' covariance is learnt in warm-up, unless `scale` fixes their standard deviation. With
    `elementwise`, each element has a step of its own, and is accepted or rejected on its own.
    """

    def __init__(self, *sites: str, scale: float | None = None, elementwise: bool = False) -> None:
        super().__init__(*sites)
        if scale is not None and not (np.ndim(scale) == 0 and 0 < scale < np.inf):
            raise ValueError(f"`scale` must be a positive number, not {scale!r}.")
        self.scale, self.elementwise = None if scale is None else float(scale), elementwise

    def transition(self, target: Target) -> Update:
        if self.elementwise:
            return ElementWalk(repr(self), ByColour(Coordinates(target, self.sites)), self.scale)
        return _JointWalk(repr(self), block_coordinates(target, self.sites), self.scale)

    def options(self) -> dict[str, Any]:
        return {"scale": self.scale, "elementwise": self.elementwise}


class _JointWalk(Update):
    longest_run = 200

    def __init__(self, label: str, coordinates: Coordinates, scale: float | None) -> None:
        self.label, self.coordinates, self.scale = label, coordinates, scale
        self.cost = coordinates.target.cost + 10 * coordinates.size
        self.warmup = min(2000 + 400 * coordinates.size, 50_000)

    def initial_tuning(self) -> Stride | None:
        return None if self.scale else Stride.unit(self.coordinates.size)

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        coordinates, (tuning,) = self.coordinates, tunings
        noise, thresholds = _noise(key, steps, coordinates.size)
        shapes = tuning.shape(noise) if tuning else noise

        def step(state: Array, inputs: Array) -> tuple[Array, Array]:
            (here, stride), (shape, threshold) = state, inputs
            position = here[0] + shape.astype(float) * (
                stride.scale.value if stride else self.scale
            )
            there = position, coordinates.evaluate(position, values)[0]
            log_ratio = there[1] - here[1]
            accepted = threshold < log_ratio  # NaN rejects.
            here = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), there, here)
            seen = here[0], accepted, jnp.isnan(there[1])
            return (here, stride and stride.adapt(log_ratio, adapting)), seen

        start = coordinates.enter(key, values)
        here = start, coordinates.evaluate(start, values)[0]
        ((end, _), tuning), (trail, *events) = jax.lax.scan(
            step, (here, tuning), (shapes, thresholds)
        )
        path = jax.vmap(coordinates.moved, (None, 0, None))(start, trail, values)
        info = Info(events[0], nan=events[1], record=tuning and trail)
        return Run(path, coordinates.moved(start, end, values), (tuning,), (info,))

    def tune(self, tunings: Stride | None, info: Info) -> Stride | None:
        return tunings and tunings.refit(info.record, info.accepted.sum() / self.coordinates.size)


class ElementWalk(Stepwise):
    warmup = 1500

    def __init__(self, label: str, turns: ByColour, scale: float | None) -> None:
        self.label, self.turns, self.scale, self.cost = label, turns, scale, 2 * turns.cost
        self.sites = [site.name for site in turns.coordinates.sites]

    def initial_tuning(self) -> Scale | None:
        return None if self.scale else Scale.unit(self.turns.shape)

    def step(
        self, key: Array, values: Values, tuning: Scale | None, adapting: Array
    ) -> tuple[Values, Scale | None, Info]:
        coordinates = self.turns.coordinates
        noise, thresholds = _noise(key, coordinates.size, 1)
        steps = noise[:, 0].astype(float) * (tuning.value if tuning else self.scale)
        start = coordinates.enter(key, values)
        end, ratios, info = self.turns.metropolis(start, values, thresholds, lambda _, x: x + steps)
        tuning = tuning and tuning.towards_best_rate(ratios, 1, adapting)
        return coordinates.moved(start, end, values), tuning, info

    def tune(self, tunings: Scale | None, info: Info) -> Scale | None:
        return tunings and tunings.pooled()


def _noise(key: Array, count: int, size: int) -> tuple[Array, Array]:
    """For `count` proposals: `size` normals each, and the log of a uniform to accept it by.

    Random bits are most of a cheap step's cost. A proposal needs only to be symmetric, so each
    normal gets 16 of them; accepting it gets all that the run's precision holds.
    """
    word = jax.dtypes.canonicalize_dtype(np.uint64)
    words = jax.random.bits(key, (count + math.ceil(2 * count * size / word.itemsize),), word)
    thresholds = jnp.log((words[:count].astype(float) + 0.5) * 256.0**-word.itemsize)
    halves = jax.lax.bitcast_convert_type(words[count:], "int16").ravel()[: count * size]
    normals = 2**0.5 * jax.lax.erf_inv((halves.astype("float32") + 0.5) * 2.0**-15)
    # Fused with the transposition that `vmap` brings, this would not be vectorised.
    return jax.lax.optimization_barrier(normals).reshape(count, size), thresholds
