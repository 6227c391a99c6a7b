"""Batched LAPACK calls give the same results in pieces, and never hang."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.lax import linalg

import ppl
from ppl import distributions as dist
from ppl.inference import RandomWalk
from ppl.model import lapack
from ppl.model.program import Program

CALLS = {
    "cholesky": jnp.linalg.cholesky,
    "complex cholesky": lambda a: jnp.linalg.cholesky(a + 0j),
    "gradient of a solve": jax.grad(lambda a: jnp.linalg.solve(a, a[..., :3] ** 2).sum()),
    "in control flow": lambda a: jax.lax.cond(a.sum() > 0, jnp.linalg.inv, jnp.sin, a),
    "full qr": lambda a: jnp.linalg.qr(a[..., :3], "complete"),
    "pivoted qr": lambda a: linalg.qr(a, pivoting=True),
    "eigh": jnp.linalg.eigh,
    "eig": jnp.linalg.eigvals,
    "svd": jnp.linalg.svd,
    "schur": linalg.schur,
    "hessenberg": linalg.hessenberg,
    "tridiagonal": linalg.tridiagonal,
    "tridiagonal solve": lambda a: linalg.tridiagonal_solve(a[..., 0], 9 + a[..., 1], a[..., 2], a),
}


def matrices(*batch, size):
    roots = np.random.default_rng(0).normal(size=(*batch, size, size))
    return roots @ roots.mT / size + np.eye(size)


@pytest.mark.skipif(not lapack.HANGS, reason="This JAX needs no pieces.")
@pytest.mark.parametrize("name", CALLS)
def test_pieces_agree_with_the_whole(name, x64):
    a = matrices(7, 11, size=16)
    guarded = jax.jit(jax.vmap(lapack.guarded_jit(CALLS[name]))).lower(a)
    assert "stablehlo.while" in guarded.as_text()
    found, expected = guarded.compile()(a), jax.jit(jax.vmap(CALLS[name]))(a)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, atol=1e-10, strict=True)


def crowded(call, a):
    """Independent calls, each after an operation large enough to move it on to the pool."""
    return sum(jax.tree.leaves(call(jnp.sinh(a / k)))[0].real.sum() for k in range(5, 11))


def model():
    scale = ppl.sample("scale", dist.LogNormal(0, 0.1))
    ppl.factor("volume", 1e-6 * crowded(jnp.linalg.cholesky, scale * matrices(64, size=32)))


def run_infer():
    ppl.infer(ppl.Model(model), RandomWalk("scale"), draws=8, warmup=8, seed=0, progress=False)


def run_own_loop():
    sampler = RandomWalk("scale").bind(ppl.Model(model))
    keys = jax.random.split(jax.random.key(0), 4)
    step, state = jax.jit(jax.vmap(sampler.step)), jax.vmap(sampler.init)(keys)
    for _ in range(10):
        state, _ = jax.block_until_ready(step(keys, state))


def run_every_call():
    a = matrices(64, size=32).astype(np.float32)
    for call in CALLS.values():
        program = Program(lambda a, call=call: crowded(call, a), a)
        jax.block_until_ready([program(a) for _ in range(5)])


@pytest.mark.parametrize(
    "run",
    [
        run_infer,
        *(pytest.param(f, marks=pytest.mark.thorough) for f in (run_own_loop, run_every_call)),
    ],
)
def test_nothing_hangs_on_a_pool_of_two_threads(run):
    subprocess.run(
        [sys.executable, "-W", "ignore", __file__, run.__name__],
        env=os.environ | {"PJRT_NPROC": "2"},
        timeout=300,
        check=True,
    )


if __name__ == "__main__":
    globals()[sys.argv[1]]()
