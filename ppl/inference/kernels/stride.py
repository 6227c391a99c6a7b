"""The self-tuning steps that the Metropolis and slice kernels share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape

MAX_DENSE = 200


def best_rate(size: int) -> float:
    """Of acceptance, for a random walk in so many dimensions."""
    return 0.234 + 0.206 / size


class Scale(NamedTuple):
    """A length, or one for each element, that adapts by Robbins-Monro steps."""

    log: Array
    adaptations: Array

    @classmethod
    def unit(cls, shape: Shape = ()) -> "Scale":
        return cls(np.zeros(shape), np.zeros(()))

    @property
    def value(self) -> Array:
        return jnp.exp(self.log)

    def nudge(self, shortfall: Array, adapting: Array) -> "Scale":
        change = shortfall * (1 + self.adaptations / 10) ** -0.6
        return Scale(self.log + jnp.where(adapting, change, 0), self.adaptations + adapting)

    def towards_best_rate(self, log_ratio: Array, size: int, adapting: Array) -> "Scale":
        rate = jnp.exp(jnp.minimum(jnp.nan_to_num(log_ratio, nan=-jnp.inf), 0))
        return self.nudge(rate - best_rate(size), adapting)

    def pooled(self) -> "Scale":
        """One for all chains, from theirs. It adapts a little faster again."""
        return Scale(self.log.mean(0), self.adaptations[0] / 2)


class Stride(NamedTuple):
    """A step of covariance `(2.38 scale)^2 / size` times the posterior's, as estimated."""

    root: Array  # That estimate's lower Cholesky factor; for a large block, its diagonal.
    scale: Scale

    @classmethod
    def along(cls, root: Array) -> "Stride":
        return cls(root, Scale.unit())

    @classmethod
    def unit(cls, size: int) -> "Stride":
        return cls.along(np.eye(size) if size <= MAX_DENSE else np.ones(size))

    def shape(self, noise: Array) -> Array:
        """Steps before scaling, from standard normal noise along the last axis."""
        step = noise @ self.root.T if self.root.ndim == 2 else noise * self.root
        return 2.38 / len(self.root) ** 0.5 * step

    def adapt(self, log_ratio: Array, adapting: Array) -> "Stride":
        return Stride(self.root, self.scale.towards_best_rate(log_ratio, len(self.root), adapting))

    def refit(self, positions: Array, worth: Array) -> "Stride":
        """Pool the chains' strides with draws that are `worth` so many independent ones."""
        xp, size = positions.__array_namespace__(), positions.shape[-1]
        draws = positions.reshape(-1, size)
        centred, root = draws - draws.mean(0), self.root[0] * xp.exp(self.scale.log.mean())
        trust = worth / (worth + size + 2)
        if root.ndim == 1:
            return Stride.along(xp.sqrt(trust * (centred**2).mean(0) + (1 - trust) * root**2))
        # Blending in whitened coordinates keeps the sum well conditioned.
        white = xp.linalg.solve(root, centred.T)
        blend = trust * white @ white.T / len(draws) + (1 - trust) * xp.eye(size)
        return Stride.along(root @ xp.linalg.cholesky(blend + 1e-10 * xp.diag(xp.diag(blend))))
