"""Sets of square matrices. Volume is that of the entries of the lower triangle that are free."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass

from ppl.arrays import Array, Shape
from ppl.distributions.special import LOG_TWO, namespace
from ppl.distributions.supports.base import Support, tolerance


@register_dataclass
@dataclass(frozen=True)
class PositiveDefinite(Support):
    event_ndim = 2

    def contains(self, x: Array) -> Array:
        if namespace(x) is np:
            return is_symmetric(x) & (np.linalg.eigvalsh(np.nan_to_num(x))[..., 0] > 0)
        return is_symmetric(x) & (diagonal(jnp.linalg.cholesky(x)) > 0).all(-1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        # Each row of the Cholesky factor is a multiple of its diagonal entry, so that only the
        # first coordinates depend on the variables' units.
        size = math.isqrt(2 * free.shape[-1])
        log_scales = free[..., :size]
        root = jnp.exp(log_scales)[..., None] * (_fill(free[..., size:], size) + np.eye(size))
        return root @ root.mT, jnp.sum((size + 1) * log_scales + LOG_TWO)

    def unconstrain(self, x: Array) -> Array:
        root = jnp.linalg.cholesky(x)
        scales = diagonal(root)
        return jnp.concatenate([jnp.log(scales), _below_diagonal(root / scales[..., None])], -1)

    def __str__(self) -> str:
        return "symmetric and positive definite"


@register_dataclass
@dataclass(frozen=True)
class LowerTriangular(Support):
    event_ndim = 2

    def contains(self, x: Array) -> Array:
        lower = np.tri(x.shape[-1], dtype=bool)
        return (diagonal(x) > 0).all(-1) & (lower | (x == 0)).all((-2, -1))

    def __str__(self) -> str:
        return "lower triangular with a positive diagonal"


@register_dataclass
@dataclass(frozen=True)
class CorrelationCholesky(LowerTriangular):
    """Cholesky factors of correlation matrices: each row has length 1."""

    def contains(self, x: Array) -> Array:
        return super().contains(x) & (abs((x**2).sum(-1) - 1) < tolerance(x)).all(-1)

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def varies(self, shape: Shape) -> Array:
        rows, columns = np.indices(shape[-2:])
        return np.broadcast_to((rows >= columns) & (rows > 0), shape)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        # Each entry takes the share `tanh(free)` of the length that its row has left.
        size = math.isqrt(2 * free.shape[-1]) + 1
        log_kept = LOG_TWO + free - jax.nn.softplus(2 * free)
        log_left = _fill(log_kept, size) @ np.tri(size, k=-1).T
        x = (_fill(jnp.tanh(free), size) + np.eye(size)) * jnp.exp(log_left)
        return x, jnp.sum(2 * log_kept + _below_diagonal(log_left))

    def unconstrain(self, x: Array) -> Array:
        squares_after = x**2 @ np.tri(x.shape[-1], k=-1)
        return jnp.arcsinh(_below_diagonal(x) / jnp.sqrt(_below_diagonal(squares_after)))

    def __str__(self) -> str:
        return "the lower Cholesky factor of a correlation matrix"


def diagonal(x: Array) -> Array:
    return x.diagonal(axis1=-2, axis2=-1)


def is_symmetric(x: Array) -> Array:
    slack = tolerance(x) * abs(x).max((-2, -1), keepdims=True)
    return (abs(x - x.mT) <= slack).all((-2, -1))


def _below_diagonal(x: Array) -> Array:
    return x[..., *np.tril_indices(x.shape[-1], -1)]


def _fill(entries: Array, size: int) -> Array:
    """The strictly lower triangular matrix with these entries."""
    return (
        jnp.zeros((*entries.shape[:-1], size, size))
        .at[..., *np.tril_indices(size, -1)]
        .set(entries)
    )


positive_definite = PositiveDefinite()
lower_triangular = LowerTriangular()
correlation_cholesky = CorrelationCholesky()
