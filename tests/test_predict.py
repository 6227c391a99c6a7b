"""`Fit.predict`, against exact predictive distributions."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from exact import assert_expectation, assert_moments

import ppl
from ppl import distributions as dist
from ppl.model import batches

X = np.array([1.0, 2.0, 3.0])


def refused(pattern):
    return pytest.raises(ppl.ModelError, match=f"(?s){pattern}")


def fit_at(model, draws=2000, **values):
    """A fit whose every draw is at `values`, so that predictions have a known distribution."""
    arrays = {k: np.broadcast_to(x, (2, draws, *np.shape(x))) for k, x in values.items()}
    return ppl.Fit(arrays, model=model)


def line(x, y):
    b = ppl.sample("b", dist.Normal(0, 1))
    mu = ppl.deterministic("mu", x * b)
    ppl.sample("y", dist.Normal(mu, 1), obs=y)


@pytest.fixture(scope="module")
def fit():
    return ppl.infer(ppl.Model(line, X, 2 * X), draws=2000, seed=0, progress=False)


def test_new_rows_of_the_old_shape_are_recomputed_from_the_posterior(fit):
    predicted = fit.predict(x=[10, 10, 10], seed=0)
    assert list(predicted) == ["mu", "y"]
    np.testing.assert_allclose(predicted["mu"][..., 0], 10 * fit["b"])
    assert_moments(predicted["y"], 56 / 3, 23 / 3)
    noise = predicted["y"] - predicted["mu"]
    assert_expectation((noise[:1] * noise[1:]), 0)  # Chains share no random numbers,
    assert_expectation(noise * (fit["b"] - 28 / 15)[..., None], 0)  # nor do the fit and this.
    assert list(predicted.summary("y").index) == ["y[0]", "y[1]", "y[2]"]


def test_seeds_thinning_and_batches(fit, monkeypatch):
    few = fit.predict(draws=10, seed=1, sites=["b", "y"])
    np.testing.assert_array_equal(few["b"], fit["b"][:, ::200])
    assert not np.any(few["y"] == fit.predict(draws=10)["y"])
    monkeypatch.setattr(batches, "MOST_DRAWS", 7)
    np.testing.assert_allclose(few["y"], fit.predict(draws=10, seed=1)["y"])
    with pytest.raises(ValueError, match="at most 2,000"):
        fit.predict(draws=2001)


@pytest.mark.parametrize("x", [[5.0], 5.0, np.arange(7.0), []])
def test_old_observations_do_not_set_the_number_of_rows(fit, x):
    assert fit.predict(x=x, draws=1)["y"].shape == (4, 1, *np.shape(x))


def test_old_observations_set_the_axes_that_nothing_else_does():
    def model(x, y):
        b = ppl.sample("b", dist.Normal())
        ppl.sample("y", dist.Normal(b * x[:, None]), obs=y, shape=y.shape, dims=("row", "repeat"))

    coords = {"row": list("abc"), "repeat": list("uv")}
    fit = fit_at(ppl.Model(model, X, np.zeros((3, 2)), coords=coords), 1, b=1.0)
    assert list(fit.predict(x=[1.0]).summary().index) == ["y[0, u]", "y[0, v]"]
    assert fit.predict(x=[1.0], coords={"row": ["z"]}).summary().index[0] == "y[z, u]"
    assert fit.predict(y=np.zeros((3, 5)))["y"].shape == (2, 1, 3, 5)


def groups(g, x, y):
    mu = ppl.sample("mu", dist.Normal())
    a = ppl.sample("a", dist.Normal(mu, 2), dims="group")
    ppl.sample("y", dist.Normal(a[g] + x, 1), obs=y)


@pytest.fixture(scope="module")
def grouped():
    model = ppl.Model(groups, ["b", "d", "b"], X, X, index={"g": "group"})
    return fit_at(model, mu=10.0, a=[-1.0, 1.0])


def test_known_labels_keep_their_draws_and_new_ones_come_from_their_parents(grouped):
    new = grouped.predict(g=["d", "e", "a", "e"], x=np.zeros(4), sites=["a", "y"], seed=0)
    assert list(new.summary("a").index) == ["a[b]", "a[d]", "a[a]", "a[e]"]
    np.testing.assert_array_equal(new["a"][..., :2], grouped["a"])
    assert_moments(new["y"], [1, 10, 10, 10], [1, 5, 5, 5])
    y = new["y"] - 10
    assert_expectation(y[..., 1] * y[..., 3], 4)  # Rows of one new group share its effect.
    assert_expectation(y[..., 1] * y[..., 2], 0)


def test_resampled_sites_come_from_their_fitted_parents(grouped):
    assert_moments(grouped.predict(resample="a", seed=0)["y"], 10 + X, 5)
    assert_moments(grouped.predict(resample=["mu", "a"], seed=0)["y"], X, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"g": ["b", "d"]}, r"not passed keep their fitted values.*\(2,\), \(3,\).*a\[g\]"),
        ({"g": ["b", "D ", "b"]}, "'D ' is not a label of `group`, but 'd' is"),
        ({"g": ["b", None, "b"]}, "missing label at row 1"),
        ({"x": X[:, None]}, r"`y` has observations of shape \(3,\).*\(3, 3\)"),
        ({"xx": X}, "no data named `xx`"),
        ({"sites": "mu_"}, "no site `mu_`.*Did you mean `mu`"),
        ({"resample": "A"}, "no site `A`.*Did you mean `a`"),
        ({"g": list("bbb"), "coords": {"group": ["d", "b"]}}, "must begin with the fitted labels"),
    ],
)
def test_new_data_that_do_not_fit(grouped, options, message):
    with refused(message):
        grouped.predict(**options)


def test_codes_without_labels_cannot_gain_a_group():
    def model(g, y, size=None):
        a = ppl.sample("a", dist.Normal(), shape=size or g.max() + 1)
        ppl.sample("y", dist.Normal(a[g]), obs=y)

    with refused("Index 3 is out of range"):
        fit_at(ppl.Model(model, [0, 1, 2], X, 3), a=X).predict(g=[3])
    fit = fit_at(ppl.Model(model, [0, 1, 2], X), 1, a=X)
    for g in ([3], [1]):
        with refused(r"`a` was fitted with shape \(3,\).*`resample`"):
            fit.predict(g=g)
    assert fit.predict(g=[3], resample="a")["y"].shape == (2, 1, 1)


LAGS = np.subtract.outer(np.arange(4), np.arange(4))
PATHS = {  # With the first two values, and the mean and variance of the next two.
    "walk": (dist.GaussianRandomWalk(2), [1, 3], [3, 3], [4, 8]),
    "autoregression": (dist.AR([0.5, 0.25]), [4, 2], [2, 1.5], [1, 1.25]),
    "chain": (
        dist.MarkovChain([1, 0], [[0.5, 0.5], [0.1, 0.9]]),
        [0, 1],
        [0.9, 0.86],
        [0.09, 0.1204],
    ),
    "process": (None, [5, 3], [2, 1.5], [0.75, 0.9375]),
}


def path(family, times):
    process = dist.MultivariateNormal(1, 0.5 ** abs(times[:, None] - times))
    ppl.sample("x", family or process, dims="year")


@pytest.mark.parametrize("name", PATHS)
def test_a_path_continues_from_where_it_was(name):
    family, start, mean, variance = PATHS[name]
    model = ppl.Model(path, family, [0, 1], coords={"year": [2001, 2002]})
    ahead = fit_at(model, x=start).predict(
        times=range(4), coords={"year": range(2001, 2005)}, sites="x", seed=0
    )
    assert np.all(ahead["x"][..., :2] == start)
    assert_moments(ahead["x"][..., 2:], mean, variance)


def test_new_labels_that_have_no_place():
    def predict(family, years):
        model = ppl.Model(path, family, [0, 1], coords={"year": [2001, 2002]})
        fit_at(model, x=[1.0, -1.0]).predict(coords={"year": years}, sites="x")

    with refused("ZeroSumNormal, whose elements are tied"):
        predict(dist.ZeroSumNormal(), [2001, 2002, 2003])
    with refused("new labels must come after the last"):
        predict(dist.GaussianRandomWalk(), [2001, 2002, 1999])


def test_a_covariate_that_has_a_model_is_held_at_the_values_passed():
    def model(x, y):
        x = ppl.sample("x", dist.Normal(ppl.sample("m", dist.Normal()), 2), obs=x)
        ppl.deterministic("total", ppl.sample("y", dist.Normal(x), obs=y).sum())

    fit = fit_at(ppl.Model(model, X, X), m=1.0)
    assert_moments(fit.predict(seed=0)["y"], 1, 5)
    assert_moments(fit.predict(x=X, seed=0)["y"], X, 1)
    new = fit.predict(x=[7, np.nan], y=[0, 0], seed=0)
    assert_moments(new["y"], [7, 1], [1, 5])
    np.testing.assert_allclose(new["total"], new["y"].sum(-1))


def scaled(x, y, scale):
    b = ppl.sample("b", dist.Normal(jnp.mean(x), 1 / x.std()))
    ppl.sample("y", dist.Normal(b * scale(x)), obs=y)


@pytest.mark.parametrize(
    "scale",
    [
        lambda x: x - np.mean(x),
        lambda x: x / x.max(),
        lambda x: x - np.median(x),
        lambda x: x - jnp.mean(x),
        lambda x: x / jnp.std(x, axis=0),
    ],
)
def test_a_statistic_of_the_data_must_not_move_under_the_coefficients(scale):
    with refused(r"takes the `\w+` of its data.*lambda x: x"):
        fit_at(ppl.Model(scaled, X, X, scale), b=1.0).predict(x=[10.0, 20.0])


def test_a_statistic_that_only_sets_a_prior_may_move():
    plain = fit_at(ppl.Model(scaled, X, X, lambda x: x), b=1.0)
    assert_moments(plain.predict(x=[10, 20], seed=0)["y"], [10, 20], 1)


def test_the_columns_of_a_new_frame_are_matched_by_name():
    def model(design, y):
        b = ppl.sample("b", dist.Normal(), shape=2)
        ppl.sample("y", dist.Normal(ppl.deterministic("mu", design @ b)), obs=y)

    fit = fit_at(ppl.Model(model, pd.DataFrame({"u": X, "v": X > 1}), X), 1, b=[1.0, 100.0])
    assert np.all(fit.predict(design=pd.DataFrame({"v": [True], "u": [2]}))["mu"] == 102)
    with refused("had the columns `u`, `v`, and now has `u`, `w`"):
        fit.predict(design=pd.DataFrame({"u": [1], "w": [2]}))


def test_an_undefined_prediction_is_nan_and_never_a_number():
    def model(x, y):
        b = ppl.sample("b", dist.Normal())
        ppl.sample("y", dist.Poisson(b * x), obs=y)

    fit = fit_at(ppl.Model(model, X, [1, 2, 3]), b=2.0)
    assert fit.predict(draws=1)["y"].dtype == int
    for bad in (np.nan, -1):
        with pytest.warns(UserWarning, match="`y` are undefined"):
            y = fit.predict(x=[bad, 2], seed=0)["y"]
        assert np.isnan(y[..., 0]).all()
        assert_moments(y[..., 1], 4, 4)


def test_what_cannot_be_drawn_exactly_is_refused():
    def model(g):
        a = ppl.sample("a", dist.Normal(), dims="group")
        c = ppl.sample("c", dist.Flat(), dims="group")
        ppl.factor("tie", -(a.sum() ** 2))
        ppl.deterministic("at", a[g])
        ppl.deterministic("flat", jnp.exp(c[g]))

    fit = fit_at(ppl.Model(model, ["u"], index={"g": "group"}), 1, a=[1.0], c=[0.0])
    assert np.all(fit.predict(g=["u", "u"])["flat"] == 1)
    with refused("`a` cannot be drawn afresh, because the factor `tie`"):
        fit.predict(g=["v"], sites="at")
    with refused("`c` is Flat"):
        fit.predict(g=["v"], sites="flat")


def test_only_the_draws_that_are_needed_must_have_been_kept(grouped):
    partial = fit_at(grouped.model, 1, a=[0.0, 0.0])
    assert partial.predict()["y"].shape == (2, 1, 3)
    with refused("needs the draws of `mu`.*`keep`"):
        partial.predict(g=["z", "z", "z"])


def test_predictions_that_cannot_fit_in_memory_are_refused(grouped):
    with refused("The predictions would take.*GB.*fewer `draws`"):
        fit_at(grouped.model, 10**7, mu=0.0, a=[0.0, 0.0]).predict(g=["b"] * 10**5, x=0.0)
