"""A fit as a table, a tree, a page and a picture."""

import re
import subprocess
import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from arviz_stats.base import array_stats

import ppl
from ppl import distributions as dist

RNG = np.random.default_rng(0)
MARKUP = '<b>"$x_$" \\N & a/b</b>'


def awkward(g, y):
    """Names that xarray, HTML, Graphviz or Matplotlib would take for something else."""
    scale = ppl.sample(MARKUP, dist.HalfNormal())
    group = ppl.sample("group", dist.Normal(0, scale), dims="group")
    ppl.deterministic("draw", group[:, None] * group, dims=("group", "group"))
    ppl.sample("y", dist.Normal(group[g]), obs=y, dims="row")


@pytest.fixture(scope="module")
def fit():
    labels = ["<i>", "$^$", "<i>", "$^$"]
    model = ppl.Model(
        awkward, labels, [1, np.nan, 2, 0], index={"g": "group"}, coords={"row": list("abcd")}
    )
    shapes = {MARKUP: (), "group": (2,), "draw": (2, 2), "y": (1,)}
    draws = {name: RNG.gamma(2, size=(2, 100, *shape)) for name, shape in shapes.items()}
    diverging = {"diverging": RNG.random((2, 100)) < 0.05}
    return ppl.Fit(draws, model=model, plan=MARKUP, warnings=[MARKUP], sample_stats=diverging)


@pytest.mark.parametrize("length", [101, 400])
def test_the_summary_has_arvizs_figures(length):
    x = RNG.normal(size=(4, length, 5))
    x[..., 1], x[..., 2] = x[..., 1].cumsum(1), x[..., 2].round()
    x[0, :, 3] *= 3
    x[..., 4] = x[..., 4] > 1
    table = ppl.Fit({"x": x}).summary(prob=0.5)
    expected = {
        "mean": x.mean((0, 1)),
        "sd": x.std((0, 1), ddof=1),
        "25%": np.quantile(x, 0.25, (0, 1)),
        "75%": np.quantile(x, 0.75, (0, 1)),
        "ess_bulk": array_stats.ess(x, 0, 1, method="bulk"),
        "ess_tail": array_stats.ess(x, 0, 1, method="tail", prob=(0.05, 0.95)),
        "r_hat": array_stats.rhat(x, 0, 1),
        "mcse_mean": array_stats.mcse(x, 0, 1),
    }
    assert list(table.columns) == list(expected)
    np.testing.assert_allclose(table.to_numpy().T, list(expected.values()), rtol=1e-9)


def test_many_short_chains_get_the_r_hat_that_infer_judged():
    x = RNG.normal(size=(512, 4, 2))
    anchors = np.column_stack([RNG.normal(size=512), x[..., 1].mean(1)])
    table = ppl.Fit({"x": x}, state={"anchors/x": anchors}).summary()
    assert table.r_hat["x[0]"] < 1.01 < 1.05 < table.r_hat["x[1]"]  # The second remembers its past.


def test_the_summary_of_odd_draws():
    x = RNG.normal(size=(2, 50))
    draws = {"x": x, "tiny": 1e-20 * x, "fixed": 0 * x, "nan": np.nan * x, "flag": x > 0}
    table = ppl.Fit(draws | {"none": np.zeros((2, 50, 0))}).summary()
    assert list(table.index) == list(draws)
    assert table.mcse_mean["tiny"] == pytest.approx(1e-20 * table.mcse_mean["x"], abs=0, rel=1e-9)
    assert table.loc["nan"].isna().all()
    assert table.sd["fixed"] == table.mcse_mean["fixed"] == 0
    assert ppl.Fit({"x": x[:1, :1]}).summary()["mean"]["x"] == x[0, 0]


def test_a_misspelt_site(fit):
    with pytest.raises(KeyError, match="Did you mean `group`"):
        fit["grop"]
    for method in (fit.summary, fit.plot):
        with pytest.raises(ppl.ModelError, match="Did you mean `group`"):
            method("grop")


def test_the_tree_has_every_group_with_its_labels(fit):
    prior = fit.model.simulate(5, seed=0)
    tree = fit.to_arviz(log_likelihood=True, predictions=True, prior=prior)
    assert set(tree.children) == {
        *("posterior", "sample_stats", "observed_data", "log_likelihood"),
        *("posterior_predictive", "prior", "prior_predictive"),
    }
    posterior = tree.posterior
    np.testing.assert_array_equal(posterior["group"].sel(group_dim="<i>"), fit["group"][..., 1])
    np.testing.assert_array_equal(posterior["y"].sel(y_missing="b"), fit["y"][..., 1])
    np.testing.assert_array_equal(posterior["draw_"], fit["draw"])
    assert tree.observed_data["y"].sel(row="c") == 2
    assert list(tree.log_likelihood["y"].y_observed) == ["a", "c", "d"]
    assert tree.posterior_predictive["y"].dims == ("chain", "draw", "row")
    new = fit.to_arviz(predictions=fit.predict(g=["new"], draws=3)).predictions
    assert new["y"].shape == (2, 3, 1)
    assert list(new.group_dim) == ["$^$", "<i>", "new"]


def test_users_text_stays_text_in_a_notebook(fit):
    page = fit._repr_html_()
    assert "NOT converged" in page
    assert "group[&lt;i&gt;]" in page
    assert not re.search("<[bi]>", page)


def test_the_plot_labels_its_rows_and_says_what_it_leaves_out(fit, tmp_path):
    def texts(collection):
        collection.savefig(tmp_path / "plot.png")
        figure = collection.viz["figure"].item()
        plt.close(figure)
        return [axes.get_xlabel() for axes in figure.axes[::2]], figure.get_suptitle()

    assert texts(fit.plot(rows=3)) == ([MARKUP, "group[$^$]", "y[b]"], "3 of 8 elements")
    assert texts(replace(fit, model=None).plot("group[<i>]")) == (["group[<i>]"], "")


def test_the_graph_has_the_edges_and_the_blocks(fit):
    source = ppl.graph(fit.model).source
    assert set(re.findall(r"site(\d) -> site(\d)", source)) == {("0", "1"), ("1", "2"), ("1", "3")}
    assert "Collapsed: group" in source
    assert "&lt;b&gt;&quot;$x_$&quot;" in source
    assert "<b>" not in source


def test_importing_ppl_loads_no_table_or_plotting_library():
    heavy = {"arviz_base", "arviz_stats", "blackjax", "matplotlib", "pandas", "xarray"}
    code = "import sys, ppl; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert heavy.isdisjoint(loaded.stdout.split())
