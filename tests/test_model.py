"""`Model`: its log joint, simulation and conditionals, and the data that it accepts."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from exact import assert_moments
from scipy import stats

import ppl
from ppl import distributions as dist
from ppl.model import program


def groups(g, y):
    tau = ppl.sample("tau", dist.HalfNormal(2))
    a = ppl.sample("a", dist.Normal(1, tau), shape=g.max() + 1)
    ppl.deterministic("spread", a.std())
    ppl.factor("tilt", -(tau**3) * np.ones(2))
    ppl.sample("y", dist.Normal(a[g], 0.5), obs=np.log(y))


G, Y = np.array([0, 1, 1, 2]), np.array([1.0, 2.0, 3.0, 4.0])
VALUES = {"tau": 0.7, "a": np.array([0.1, 0.2, 0.3])}
LOG_JOINT = (
    stats.halfnorm(scale=2).logpdf(0.7)
    + stats.norm(1, 0.7).logpdf(VALUES["a"]).sum()
    - 2 * 0.7**3
    + stats.norm(VALUES["a"][G], 0.5).logpdf(np.log(Y)).sum()
)


def test_log_joint_is_in_float64_and_leaves_the_global_setting_alone():
    model = ppl.Model(groups, G, y=Y)
    assert model.log_joint(VALUES) == pytest.approx(LOG_JOINT, rel=1e-14)
    assert model.log_joint(VALUES | {"tau": -1.0}) == -np.inf
    assert jnp.zeros(1).dtype == jnp.float32


@pytest.mark.parametrize("x64", [False, True])
def test_log_joint_under_jit_vmap_and_grad(x64):
    model = ppl.Model(groups, G, y=Y)
    with jax.enable_x64(x64):
        batch = jax.tree.map(lambda x: jnp.stack([x, x]), VALUES)
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(model.log_joint)))(batch)
        closed = jax.jit(lambda shift: model.log_joint(VALUES) + shift)(0.0)
    chex.assert_shape(slopes["a"], (2, 3))
    a = VALUES["a"]
    expected = (1 - a) / 0.7**2 + np.bincount(G, np.log(Y) - a[G]) / 0.25
    np.testing.assert_allclose([*np.asarray(values), closed], LOG_JOINT, rtol=1e-5)
    np.testing.assert_allclose(slopes["a"][0], expected, rtol=1e-5)


def test_the_function_is_traced_once():
    calls = []
    model = ppl.Model(lambda: calls.append(ppl.sample("x", dist.Normal())))
    model.log_joint({"x": 0.0})
    model.conditional("x", {})
    ppl.plan(model)
    assert len(calls) == 1


def test_an_array_that_the_function_closes_over_still_works_in_float32():
    weights = np.array([0.1, 0.2])
    model = ppl.Model(lambda: ppl.factor("f", ppl.sample("x", dist.Flat()) * weights))
    assert model.log_joint({"x": 1.0}) == 0.1 + 0.2
    assert jax.jit(lambda x: x * weights)(1.0).dtype == jnp.float32


def test_custom_derivatives_survive():
    clipped = jax.custom_jvp(lambda x: x)
    clipped.defjvp(lambda primals, tangents: (primals[0], 7 * tangents[0]))
    model = ppl.Model(lambda: ppl.factor("f", clipped(ppl.sample("x", dist.Flat()))))
    assert jax.grad(model.log_joint)({"x": 1.0})["x"] == 7


def test_data_can_be_masked_and_indexed_by_latents():
    def model(table, y):
        x = ppl.sample("x", dist.Flat(), shape=2)
        mean = table[(x[0] > 0).astype(int)] @ x + table.dot(x)[0]
        ppl.sample("y", dist.Normal(mean), obs=y[y > 2])

    found = ppl.Model(model, [[1, 2], [3, 4]], Y).log_joint({"x": [1.0, -1.0]})
    assert found == pytest.approx(stats.norm(-2).logpdf([3, 4]).sum())


@pytest.mark.parametrize(
    "convert",
    [
        list,
        jnp.asarray,
        np.ma.array,
        lambda x: x.astype(np.uint8),
        lambda x: pd.Series(x, index=[30, 10, 20, 0]),
        lambda x: pd.Series(x).convert_dtypes(),
        lambda x: x.astype(object),
    ],
)
def test_any_kind_of_column_gives_the_same_model(convert):
    model = ppl.Model(groups, convert(G), convert(Y))
    assert model.log_joint(VALUES) == pytest.approx(LOG_JOINT, rel=1e-14)


def test_changing_an_array_later_does_not_change_the_model():
    y = Y.copy()
    model = ppl.Model(groups, G, y)
    y[:] = 9
    assert model.log_joint(VALUES) == pytest.approx(LOG_JOINT)
    assert model.with_data(y=y).log_joint(VALUES) == ppl.Model(groups, G, y).log_joint(VALUES)
    assert model.log_joint(VALUES) == pytest.approx(LOG_JOINT)


@pytest.mark.parametrize(
    ("column", "coords"),
    [
        (["a", "b", "b", "c"], None),
        ([10, 20, 20, 30], None),
        (pd.Categorical(["z", "m", "m", "a"], categories=["z", "m", "a"]), None),
        (pd.Series(["z", "m", "m", "a"]), {"group": ["z", "m", "a"]}),
    ],
)
def test_labels_become_codes(column, coords):
    model = ppl.Model(groups, g=column, y=Y, coords=coords, index={"g": "group"})
    assert model.log_joint(VALUES) == pytest.approx(LOG_JOINT)
    backwards = model.with_data(g=list(column)[::-1], y=Y[::-1])
    assert backwards.log_joint(VALUES) == pytest.approx(LOG_JOINT)


def test_simulate_draws_every_site_from_the_prior():
    def model(y):
        m = ppl.sample("m", dist.Normal(1, 2))
        ppl.deterministic("twice", 2 * m)
        ppl.sample("y", dist.Normal(m, 1), obs=y)

    model = ppl.Model(model, Y)
    draws = model.simulate(8000, seed=0)
    chex.assert_shape(draws["y"], (8000, 4))
    np.testing.assert_array_equal(draws["twice"], 2 * draws["m"])
    assert_moments(draws["y"][None], 1, 5)
    assert_moments(np.diff(draws["y"])[None], 0, 2)
    assert_moments(model.simulate(8000, given={"m": 3}, seed=0)["y"][None], 3, 1)
    np.testing.assert_array_equal(draws["y"], model.simulate(8000, seed=0)["y"])


def test_simulate_refuses_what_it_cannot_draw():
    with pytest.raises(ppl.ModelError, match="`tilt` is a factor"):
        ppl.Model(groups, G, Y).simulate(1)
    flat = ppl.Model(lambda: ppl.sample("x", dist.Flat()))
    with pytest.raises(ppl.ModelError, match="`x` is Flat"):
        flat.simulate(1)
    assert flat.simulate(1, given={"x": 2})["x"] == 2


def test_conditional_of_independent_elements_is_a_normal():
    found = ppl.Model(groups, G, Y).conditional("a", VALUES)
    precision = 1 / 0.7**2 + np.bincount(G) / 0.25
    assert type(found) is dist.Normal
    np.testing.assert_allclose(found.variance, 1 / precision)
    np.testing.assert_allclose(
        found.mean, (1 / 0.7**2 + np.bincount(G, np.log(Y)) / 0.25) / precision
    )


def test_a_conditional_is_compiled_once_and_sees_each_value(monkeypatch):
    def pair():
        ppl.sample("b", dist.Normal(ppl.sample("a", dist.Normal()), 1))

    model = ppl.Model(pair)
    model.conditional("a", {"b": 0.0})
    monkeypatch.setattr(program, "Program", None)
    assert model.conditional("a", {"b": 3.0}).mean == pytest.approx(1.5)


def test_a_users_family_of_vectors_counts_each_event_once_and_draws_every_element():
    class Waits(dist.Distribution):
        support, event_ndim = dist.supports.positive, 1

        def log_prob(self, x):
            return -x.sum(-1)

        def sample(self, key, shape=()):
            return jax.random.exponential(key, (*shape, 1, 3))

    model = ppl.Model(lambda: ppl.sample("x", Waits(), shape=(2, 3)))
    assert model.log_joint({"x": np.ones((2, 3))}) == -6
    assert len(np.unique(model.simulate(1, seed=0)["x"])) == 6
