"""A row that is impossible under one state, or is missing, leaves the gradient alone."""

import jax
import numpy as np
import pytest

import ppl
from ppl import distributions as dist
from ppl.inference.conditionals import derive
from ppl.model.graph import Point


@pytest.mark.parametrize("family", [dist.Poisson, lambda p: dist.Binomial(3, p)])
def test_the_slope_of_a_sum_over_presence(family, x64):
    def model():
        p, z = ppl.sample("p", dist.Beta(1, 1)), ppl.sample("z", dist.Bernoulli(0.5), shape=4)
        ppl.sample("y", family(z * p * np.array([1, 1, 1, 0])), obs=[2, 0, 1, np.nan])

    conditional = derive(ppl.Model(model).target, ["z"])
    total = jax.jit(jax.value_and_grad(lambda p: conditional.log_normaliser(Point({"p": p}))))
    slope = (total(0.4 + 1e-6)[0] - total(0.4 - 1e-6)[0]) / 2e-6
    np.testing.assert_allclose(total(0.4)[1], slope, rtol=1e-6)
