"""Constants folded in NumPy are what JAX would have computed."""

import jax
import jax.numpy as jnp
import numpy as np

from ppl.model import folding, graph

FLOATS = np.append(np.random.default_rng(0).normal(size=3), [np.nan, -np.inf, 2]).reshape(2, 3)
INTEGERS = np.array([[-7, 7, 0], [5, -3, 2]])


def program():
    a, i = jnp.asarray(FLOATS), jnp.asarray(INTEGERS)
    tests = [a < i, a <= i, a > i, a >= i, (i == 0) & (i != 2), ~(a < i) | (i == 0)]
    reductions = [a.sum(0), (i != 0).all(1), (a < 9).all()]
    floats = [jnp.exp(-a) * jnp.sqrt(abs(a)) / a**-3, jnp.log(a), a % 0.3, jnp.floor(a), a + a[0]]
    extremes = [jnp.maximum(a, 0), jnp.minimum(a, i), jnp.maximum(i, -i)]
    integers = [(a * 1e30).astype(int), i // 2, jax.lax.rem(i, 3), ~i, i | 9, jax.lax.iota(int, 4)]
    moves = [jnp.concatenate([a.T[::-1], a.reshape(3, 2)])[1::2], a[:1].squeeze()]
    moves += [a[0][i % 3], a[0][i], a[1].at[i].get(mode="fill"), a[i % 2]]
    floats += [jax.lax.lgamma(abs(i) + 0.5), jax.lax.lgamma(a)]
    return [*tests, *reductions, *floats, *extremes, *integers, *moves, a - i]


def test_every_numpy_rule_agrees_with_jax(x64):
    folded, nodes = graph.trace(program)
    assert folding.NUMPY_RULES.keys() - {node.name for node in nodes} == set()
    for var, expected in zip(folded, jax.jit(program)(), strict=True):
        np.testing.assert_allclose(var.value, expected, rtol=1e-12, atol=1e-14, strict=True)
