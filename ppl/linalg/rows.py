"""Operations along the first axis of arrays whose other axes are a batch.

With the batch last, a gather or scatter moves whole contiguous rows, which is twice as fast on a
CPU as the layout that `vmap` chooses. `batch_last` gives that layout to code called under `vmap`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.arrays import Array, Floats, Ints, is_traced, ranges

FUSED_WIDTH = 6  # Up to this width, a fused multiply-and-sum beats a matrix product.
RUN = 8
TRUSTED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def batch_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `vmap` hand the batch to `function` as a trailing axis of every argument."""

    def call(*args: Any) -> Any:
        # `vmap` traces it again inside loops. The arrays that it closes over would be compiled
        # into those, so that new data would need a new program, unless they come from outside.
        own = jax.make_jaxpr(function)(*args).consts

        @jax.custom_batching.custom_vmap
        def batched(given: list[Array], *args: Any) -> Any:
            closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
            same = len(own) == len(closed.consts) and all(map(_equal, own, closed.consts))
            results = jax.core.eval_jaxpr(
                closed.jaxpr, given if same else closed.consts, *jax.tree.leaves(args)
            )
            return jax.tree.unflatten(jax.tree.structure(shapes), results)

        @batched.def_vmap
        def _(size: int, is_batched: Any, given: list[Array], *args: Array) -> tuple[Any, Any]:
            def trailing(x: Array, flag: bool) -> Array:
                return jnp.moveaxis(x if flag else jax.lax.broadcast(x, (size,)), 0, -1)

            result = batched(given, *jax.tree.map(trailing, list(args), list(is_batched[1:])))
            result = jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), result)
            return result, jax.tree.map(lambda _: True, result)

        # `custom_vmap` has no reverse-mode rule, so derivatives go through the plain function.
        differentiable = jax.custom_jvp(batched)
        differentiable.defjvp(
            lambda primals, tangents: jax.jvp(function, primals[1:], tangents[1:])
        )
        return differentiable(own, *args)

    return call


def _equal(a: Array, b: Array) -> bool:
    return not is_traced([a, b]) and a.dtype == b.dtype and np.array_equal(a, b)


@jax.custom_batching.custom_vmap
def any_in_batch(flag: Array) -> Array:
    """Under `vmap`, one flag for the whole batch, so that a `cond` on it runs one branch."""
    return flag


any_in_batch.def_vmap(lambda size, batched, flag: (any_in_batch(jnp.any(flag)), False))


def take(array: Array, rows: Ints) -> Array:
    """`array[rows]`, without bounds checks, and as a slice where the rows allow."""
    first = int(rows[0]) if len(rows) else 0
    if np.array_equal(rows, np.arange(first, first + len(rows))):
        return array[first : first + len(rows)]
    if np.all(rows == first):
        return jnp.broadcast_to(array[first], (len(rows), *array.shape[1:]))
    return jnp.asarray(array).at[rows.astype(np.int32)].get(**TRUSTED)


def add_at(array: Array, rows: Ints, updates: Array) -> Array:
    """`array` with `updates` added at `rows`, which may repeat."""
    if len(rows) == 0:
        return array
    if np.array_equal(rows, np.arange(len(array))):
        return array + updates
    return array.at[rows.astype(np.int32)].add(updates, **TRUSTED)


@batch_last
def running_sums(array: Array) -> Array:
    """The sums of the first 0, 1, ... and all rows. On a CPU, a loop beats `cumsum`."""
    total, sums = jax.lax.scan(lambda s, row: (s + row, s), jnp.zeros(array.shape[1:]), array)
    return jnp.concatenate([sums, total[None]])


def column(constants: Floats, like: Array) -> Array:
    """A vector of constants, shaped to broadcast over the batch axes of `like`."""
    return jnp.expand_dims(jnp.asarray(constants), range(1, like.ndim))


def precision(like: Array) -> str | None:
    """For a product. A GPU would round float32 further, and asking slows float64 on a CPU."""
    return "highest" if like.dtype == np.float32 else None


def cross_product(left: Array, right: Array) -> Array:
    """`left.T @ right`."""
    if left.shape[1] <= FUSED_WIDTH:
        return jnp.sum(left[:, :, None] * right[:, None], axis=0)
    return jnp.einsum("ni...,nj...->ij...", left, right, precision=precision(left))


def multiply(matrix: sparse.csr_array, vector: Array) -> Array:
    """`matrix @ vector`, for a constant sparse matrix."""
    height, width = matrix.shape
    counts, heights = np.diff(matrix.indptr), np.bincount(matrix.indices, minlength=width)
    used = np.flatnonzero(heights)
    if len(used) <= 4:
        columns = matrix[:, used].toarray().T
        start = jnp.zeros((height, *vector.shape[1:]))
        return sum(
            (column(c, vector) * vector[j] for c, j in zip(columns, used, strict=True)), start
        )
    if 8 * matrix.nnz >= height * len(used):
        dense, axis = matrix[:, used].toarray(), int(height <= len(used))
        # With its long axis last, a thin matrix is read twice as fast.
        dense = dense if axis else dense.T.copy()
        return jnp.tensordot(dense, take(vector, used), (axis, 0), precision=precision(vector))
    # The first few entries of each row are gathered, which fuses; the rest are scattered.
    gathered = min(int(np.quantile(counts, 0.9)), 4) if counts.mean() < RUN else 0
    result = jnp.zeros((height, *vector.shape[1:]))
    result += _gather(matrix, matrix.indptr[:-1], counts, gathered, vector)
    left = np.maximum(counts - gathered, 0)
    # A scatter waits for each addition to a row, so long rows are first summed in runs.
    run = RUN if left.sum() > max(2000, RUN * np.count_nonzero(left)) else 1
    runs = -(-left // run)
    rows, offsets = np.repeat(np.arange(height), runs), gathered + run * ranges(0 * runs, runs)
    sums = _gather(matrix, matrix.indptr[rows] + offsets, counts[rows] - offsets, run, vector)
    return add_at(result, rows, sums)


def _gather(matrix: sparse.csr_array, starts: Ints, room: Ints, run: int, vector: Array) -> Array:
    """For each start, the sum over the next `run` entries, as far as there is `room`."""
    total: Array = 0.0
    for k in range(run):
        entries = np.minimum(starts + k, matrix.nnz - 1)
        weights, part = np.where(k < room, matrix.data[entries], 0), matrix.indices[entries]
        total += take(vector, part) * (1 if np.all(weights == 1) else column(weights, vector))
    return total
