"""Random keys made on the host, where splitting them costs no compilation."""

import jax
import numpy as np

from ppl.arrays import Array


def key_data(generator: np.random.Generator, count: int) -> np.ndarray:
    """The raw words of `count` independent keys."""
    return generator.integers(2**32, size=(count, 2), dtype=np.uint32)


def as_key(data: Array) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")
