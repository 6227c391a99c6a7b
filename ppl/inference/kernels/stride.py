"""The self-tuning normal step that the Metropolis kernels share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array
from ppl.inference.transition import Info

MAX_DENSE = 200


class Stride(NamedTuple):
    """A step of covariance `(2.38 exp(log_scale))^2 / size` times the posterior's, as estimated."""

    root: Array  # That estimate's lower Cholesky factor; for a large block, its diagonal.
    log_scale: Array
    adaptations: Array

    @classmethod
    def along(cls, root: Array) -> "Stride":
        return cls(root, np.zeros(()), np.zeros(()))

    @classmethod
    def unit(cls, size: int) -> "Stride":
        return cls.along(np.eye(size) if size <= MAX_DENSE else np.ones(size))

    def shape(self, noise: Array) -> Array:
        """Steps before scaling, from standard normal noise along the last axis."""
        step = noise @ self.root.T if self.root.ndim == 2 else noise * self.root
        return 2.38 / len(self.root) ** 0.5 * step

    def adapt(self, log_ratio: Array, adapting: Array) -> "Stride":
        """A Robbins-Monro step towards the best acceptance rate for this many dimensions."""
        rate = jnp.exp(jnp.minimum(jnp.nan_to_num(log_ratio, nan=-jnp.inf), 0))
        change = (rate - 0.234 - 0.206 / len(self.root)) * (1 + self.adaptations / 10) ** -0.6
        return Stride(self.root, self.log_scale + adapting * change, self.adaptations + adapting)

    def refit(self, info: Info, worth: Array) -> "Stride":
        """Pool the chains' strides with draws that are `worth` so many independent ones."""
        xp, size = info.position.__array_namespace__(), info.position.shape[-1]
        draws = info.position.reshape(-1, size)
        centred, root = draws - draws.mean(0), self.root[0] * xp.exp(self.log_scale.mean())
        trust = worth / (worth + size + 2)
        if root.ndim == 1:
            return Stride.along(xp.sqrt(trust * (centred**2).mean(0) + (1 - trust) * root**2))
        # Blending in whitened coordinates keeps the sum well conditioned.
        white = xp.linalg.solve(root, centred.T)
        blend = trust * white @ white.T / len(draws) + (1 - trust) * xp.eye(size)
        return Stride.along(root @ xp.linalg.cholesky(blend + 1e-10 * xp.diag(xp.diag(blend))))
