"""Work that is moved from looked-up rows on to their table leaves the density as it was."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from ppl.analysis.tables import with_late_look_ups
from ppl.model.tracing import trace_model

RNG = np.random.default_rng(0)
Y, WEIGHTS = RNG.normal(size=(5, 40, 2)), RNG.uniform(1, 2, (5, 40, 1, 1))
VALUES = {
    "c": np.eye(2) + RNG.uniform(size=(3, 1, 1)),
    "p": RNG.dirichlet(np.ones(9), 3),
    "z": RNG.integers(3, size=(5, 40)),
}


def normal(**spread):
    return dist.MultivariateNormal(0.3, **spread), Y


CHILDREN = {
    "covariances": (lambda c, p, z: normal(covariance_matrix=c[z]), True),
    "precisions": (lambda c, p, z: normal(precision_matrix=2 * c[z]), True),
    "known groups": (lambda c, p, z: normal(scale_tril=jnp.linalg.cholesky(c[VALUES["z"]])), True),
    "shared by rows": (lambda c, p, z: normal(covariance_matrix=c[z[0]] + c[0]), True),
    "topics": (lambda c, p, z: (dist.Categorical(p[z]), VALUES["z"] * 4), True),
    "weighted rows": (lambda c, p, z: normal(covariance_matrix=c[z] * WEIGHTS), False),
    "two indices": (lambda c, p, z: normal(covariance_matrix=c[z] + c[2 - z]), False),
    "rows reversed": (lambda c, p, z: normal(covariance_matrix=c[z][::-1]), False),
    "rows summed": (lambda c, p, z: normal(covariance_matrix=c[z].sum(0)), False),
}


@pytest.mark.parametrize("name", CHILDREN)
def test_the_density_is_unchanged(name, x64):
    child, cheaper = CHILDREN[name]

    def model():
        c = ppl.sample("c", dist.Wishart(4, np.eye(2)), shape=(3, 2, 2))
        p = ppl.sample("p", dist.Dirichlet(np.ones(9)), shape=(3, 9))
        distribution, y = child(c, p, ppl.sample("z", dist.DiscreteUniform(0, 2), shape=(5, 40)))
        ppl.sample("y", distribution, obs=y)

    plain = trace_model(ppl.Model(model).dataset, {}).target
    moved = with_late_look_ups(plain)
    assert (moved.cost < plain.cost) == cheaper
    found, expected = jax.jit(lambda v: [t.log_density(v) for t in (moved, plain)])(VALUES)
    assert np.isfinite(expected)
    np.testing.assert_allclose(found, expected)
