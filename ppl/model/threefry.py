"""JAX's own random bits, compiled for a CPU as one pass.

JAX gives a CPU the cipher as a loop, because XLA would copy it, unrolled, into everything that
reads its result. A barrier prevents that too, and leaves one kernel to compile and run, not ten.
"""

import jax
import numpy as np
from jax.extend.random import threefry2x32_p
from jax.interpreters import mlir

from ppl.arrays import Array

ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
PARITY = np.uint32(0x1BD11BDA)


def _encrypt(first_key: Array, second_key: Array, high: Array, low: Array) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds (Salmon and others, 2011)."""
    keys = first_key, second_key, first_key ^ second_key ^ PARITY
    high, low = high + keys[0], low + keys[1]
    for group in range(1, 6):
        for distance in ROTATIONS[(group - 1) % 2]:
            high += low
            low = (low << distance | low >> 32 - distance) ^ high
        high, low = high + keys[group % 3], low + keys[(group + 1) % 3] + np.uint32(group)
    with jax.enable_x64(True):  # As two results, each would be computed on its own.
        both = jax.lax.optimization_barrier(high.astype("u8") << 32 | low.astype("u8"))
        return (both >> 32).astype("u4"), both.astype("u4")


IN_ONE_PASS = mlir.LoweringParameters(
    override_lowering_rules=((threefry2x32_p, mlir.lower_fun(_encrypt)),)
)
