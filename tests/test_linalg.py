"""The sparse Cholesky factorisation against NumPy's dense one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ppl.linalg import cholesky
from ppl.linalg.elimination import Elimination
from ppl.linalg.rows import batch_last, multiply

rng = np.random.default_rng(0)


def one_hot(levels, rows=600):
    return np.eye(levels)[rng.integers(levels, size=rows)]


def differences(size):
    return np.diff(np.eye(size), axis=0)


SCHOOLS = one_hot(120)
DESIGNS = {
    "one unknown": np.ones((3, 1)),
    "diagonal": np.eye(30),
    "dense": rng.normal(size=(40, 12)),
    "groups": np.hstack([rng.normal(size=(600, 3)), one_hot(50)]),
    "wide border": np.hstack([rng.normal(size=(600, 9)), one_hot(50)]),
    "nested": np.hstack([np.ones((600, 1)), SCHOOLS, SCHOOLS @ one_hot(20, 120)]),
    "crossed": np.hstack([one_hot(150), one_hot(60)]),
    "series": differences(100),
    "grid": np.vstack([np.kron(np.eye(9), differences(9)), np.kron(differences(9), np.eye(9))]),
}


def bordered(design):
    rows = np.column_stack([design, rng.normal(size=len(design))])
    matrix = rows.T @ rows + np.eye(rows.shape[1])
    upper = sparse.coo_array(np.triu(matrix))
    plan = Elimination(sparse.csr_array(upper))
    slots = np.zeros(plan.slot_count)
    slots[plan.slots(upper.row, upper.col)] = upper.data
    return matrix[plan.order][:, plan.order], plan, slots


@pytest.mark.parametrize("name", DESIGNS)
def test_factor_agrees_with_dense_algebra(name, x64):
    matrix, plan, slots = bordered(DESIGNS[name])
    q, b, size = matrix[:-1, :-1], matrix[:-1, -1], len(matrix) - 1

    @batch_last
    def compute(slots, noise):
        factor = cholesky.factorise(plan, slots)
        return jnp.log(factor.pivots).sum(0), factor.minimum, cholesky.solve(plan, factor, noise)

    noise = np.eye(size + 1, size)
    log_determinant, minimum, points = jax.jit(jax.vmap(compute, (None, 0)))(slots, noise)
    spread = points[:-1] - points[-1]
    np.testing.assert_allclose(log_determinant, np.linalg.slogdet(q)[1])
    np.testing.assert_allclose(minimum, matrix[-1, -1] - b @ np.linalg.solve(q, b))
    np.testing.assert_allclose(points[-1], -np.linalg.solve(q, b), atol=1e-10)
    np.testing.assert_allclose(spread.T @ spread, np.linalg.inv(q), atol=1e-10)


def test_batch_last_differentiates_inside_and_outside_vmap(x64):
    _, plan, slots = bordered(DESIGNS["groups"])
    log_determinant = batch_last(lambda x: jnp.log(cholesky.factorise(plan, x).pivots).sum(0))
    scales, size = np.array([1.0, 4.0]), len(plan.order) - 1

    def scaled(scale):
        return log_determinant(scale * slots)

    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(scaled)))(scales), size / scales)
    outside = jax.jit(jax.grad(lambda s: jax.vmap(scaled)(s).sum()))
    np.testing.assert_allclose(outside(scales), size / scales)


def test_work_on_a_series_grows_linearly():
    def cost(size):
        return Elimination(sparse.eye_array(size + 1, k=1, format="csr")).cost

    assert cost(20_000) < 11 * cost(2_000)


@settings(max_examples=15)
@given(st.integers(1, 60), st.integers(1, 60), st.sampled_from([0, 0.02, 0.05, 0.5]))
def test_constant_sparse_product(height, width, density):
    matrix = sparse.random_array((height, width), density=density, format="csr", rng=height)
    vectors = np.random.default_rng(width).normal(size=(width, 3))
    with jax.enable_x64(True):
        found = jax.jit(lambda x: multiply(matrix, x))(vectors)
        np.testing.assert_allclose(found, matrix @ vectors, atol=1e-12)
