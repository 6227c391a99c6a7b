"""Random-walk Metropolis."""

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.stride import Stride
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Info, Update
from ppl.model.coordinates import Coordinates
from ppl.model.target import Target


class RandomWalk(Kernel):
    """Metropolis with normal steps on the unconstrained scale, for all of the sites at once.

    The steps' covariance is learnt in warm-up, unless `scale` fixes their standard deviation.
    """

    def __init__(self, *sites: str, scale: float | None = None) -> None:
        super().__init__(*sites)
        if scale is not None and not (np.ndim(scale) == 0 and 0 < scale < np.inf):
            raise ValueError(f"`scale` must be a positive number, not {scale!r}.")
        self.scale = None if scale is None else float(scale)

    def transition(self, target: Target) -> Update:
        return _RandomWalk(repr(self), block_coordinates(target, self.sites), self.scale)

    def __repr__(self) -> str:
        plain = super().__repr__()
        return plain if self.scale is None else f"{plain[:-1]}, scale={self.scale:g})"


class _RandomWalk(Update):
    def __init__(self, label: str, coordinates: Coordinates, scale: float | None) -> None:
        self.label, self.coordinates, self.scale = label, coordinates, scale
        self.cost = coordinates.target.cost
        self.warmup = min(2000 + 400 * coordinates.size, 50_000)

    def initial_tuning(self) -> Stride | None:
        return None if self.scale else Stride.unit(self.coordinates.size)

    def move(
        self, key: Array, values: Values, tuning: Stride | None, steps: int, adapting: Array
    ) -> tuple[Values, Stride | None, Info]:
        coordinates = self.coordinates
        noise = jax.random.normal(key, (steps, coordinates.size + 2))
        # Half the squared length of two normals is exponential, as `-log(uniform)` is.
        thresholds = -jnp.sum(noise[:, -2:] ** 2, axis=1) / 2
        shapes = tuning.shape(noise[:, :-2]) if tuning else noise[:, :-2] * (self.scale or 1)

        def step(state: Array, inputs: Array) -> tuple[Array, Array]:
            (here, stride), (shape, threshold) = state, inputs
            position = here[0] + (shape * jnp.exp(stride.log_scale) if stride else shape)
            there = (position, *coordinates.evaluate(position, values))
            log_ratio = there[1] - here[1]
            accepted = threshold < log_ratio  # NaN rejects.
            here = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), there, here)
            info = Info(accepted, False, jnp.isnan(there[1]), position=here[0] if stride else None)
            return (here, stride and stride.adapt(log_ratio, adapting)), (here[2], info)

        position = coordinates.pack(values)
        block = {site.name: values[site.name] for site in coordinates.sites}
        start = position, coordinates.evaluate(position, values)[0], block
        (_, tuning), (path, info) = jax.lax.scan(step, (start, tuning), (shapes, thresholds))
        return path, tuning, info

    def tune(self, tunings: Stride | None, info: Info) -> Stride | None:
        return tunings and tunings.refit(info, info.accepted.sum() / self.coordinates.size)
