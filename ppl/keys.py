"""Random keys and numbers that cost little to compile: keys are made on the host."""

import jax
import numpy as np

from ppl.arrays import Array


def key_data(generator: np.random.Generator, count: int) -> np.ndarray:
    """The raw words of `count` independent keys."""
    return generator.integers(2**32, size=(count, 2), dtype=np.uint32)


def as_key(data: Array) -> Array:
    return jax.random.wrap_key_data(data, impl="threefry2x32")


def chain_keys(generator: np.random.Generator, chains: int) -> np.ndarray:
    """Keys that differ in their first word, which leaves the second to count chunks."""
    return key_data(generator, 1) + np.outer(np.arange(chains), [1, 0]).astype(np.uint32)


def chunk_key(chain_key: Array, number: Array) -> Array:
    """Threefry is a cipher, so keys that differ at all give unrelated streams."""
    return chain_key + number * np.array([0, 1], np.uint32)


def as_normals(uniforms: Array) -> Array:
    """So that one call to the generator serves a whole run. A uniform may be exactly 0."""
    edge = 1 - np.finfo(uniforms.dtype).eps
    return 2**0.5 * jax.lax.erf_inv(jax.numpy.maximum(2 * uniforms - 1, -edge))
