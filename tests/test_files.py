"""`Fit.save` and `ppl.load`."""

import datetime
import enum
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import distributions as dist
from ppl import storage

VERSION_1 = Path(__file__).parent / "files" / "version1.fit"
"""Written once, from `sample_fit()`. Never write it again: it stands for users' old files."""
LABELS = [
    "a/b",
    7,
    2**70,
    0.5,
    float("inf"),
    None,
    True,
    b"\x00",
    Decimal("2.50"),
    ("north", (1, datetime.date(2020, 1, 1))),
    datetime.date(2024, 2, 29),
    datetime.time(8, 30),
    datetime.datetime(2024, 1, 1, 12),
    pd.Timestamp("2024-07-01 00:00:00.000000001", tz="Europe/Oslo"),
    pd.Timedelta("1 day 3ns"),
    pd.Period("2024Q1"),
    pd.Interval(0, 5, "left"),
]
DATA = {"g": ["u", "v", "u"], "x": [0.0, 1.0, 2.0], "y": [1.0, np.nan, 2.0]}


def make_model(spread=1.0, more=False, **changes):
    def model(g, x, y):
        scale = ppl.sample("scale", dist.HalfNormal(spread))
        a = ppl.sample("a/b", dist.Normal(0, scale), dims="group")
        ppl.deterministic("wide", scale * np.arange(len(LABELS)), dims="label")
        ppl.deterministic("square", scale**2)
        ppl.sample("y", dist.StudentT(4, a[g] + x, 1), obs=y)
        if more:
            ppl.deterministic("more", 2 * scale)

    return ppl.Model(model, **DATA | changes, index={"g": "group"}, coords={"label": LABELS})


def sample_fit():
    keep = dict.fromkeys(["scale", "a/b", "wide", "y"], "draws") | {"square": "moments"}
    kernel = ppl.inference.NUTS("scale", "a/b")
    with pytest.warns(ppl.ConvergenceWarning):
        return ppl.infer(
            make_model(), kernel, chains=2, draws=16, keep=keep, seed=3, progress=False
        )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fit, path = sample_fit(), tmp_path_factory.mktemp("fits") / "saved.fit"
    fit.save(path)
    return fit, path


def assert_same(found, fit):
    for field in ("draws", "moments", "sample_stats", "state", "stats", "timings", "warnings"):
        np.testing.assert_equal(getattr(found, field), getattr(fit, field))
    assert (found.seed, found.converged) == (fit.seed, fit.converged)
    assert (str(found.plan), repr(found.plan)) == (str(fit.plan), repr(fit.plan))
    assert list(map(repr, found.outline.coords["label"])) == list(map(repr, LABELS))
    pd.testing.assert_frame_equal(found.summary(), fit.summary())
    assert found.to_arviz().identical(fit.to_arviz())


def test_a_fit_comes_back_whole_without_its_model(saved, tmp_path):
    fit, path = saved
    assert_same(ppl.load(path), fit)
    ppl.load(path).save(tmp_path / "again")
    assert_same(ppl.load(tmp_path / "again"), fit)
    with pytest.raises(ppl.ModelError, match="not the model that was fitted"):
        ppl.load(tmp_path / "again", make_model(spread=2))
    for method in ("predict", "loo"):
        with pytest.raises(ppl.ModelError, match=f"`{method}` needs the model"):
            getattr(ppl.load(path), method)()


def test_with_its_model_a_fit_predicts_and_continues_as_before(saved):
    fit, path = saved
    loaded = ppl.load(path, make_model())
    np.testing.assert_array_equal(loaded.predict(seed=0)["y"], fit.predict(seed=0)["y"])
    with pytest.warns(ppl.ConvergenceWarning):
        longer, expected = loaded.extend(4), fit.extend(4)
    assert longer.shape == (2, 20)
    np.testing.assert_equal(longer.draws, expected.draws)
    added = ppl.load(path, make_model(more=True)).predict(sites="more")
    np.testing.assert_allclose(added["more"], 2 * fit["scale"])


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"spread": 1.1}, "the density of `scale` has changed"),
        ({"x": [0, 1, 3]}, "the data `x` have changed"),
        ({"y": [1, 0, 2]}, "the observed site `y`"),
        ({"g": list("uvw")}, "the latent `a/b`"),
        ({"g": list("pqp")}, "the labels of `group`"),
    ],
)
def test_another_model_is_refused(changes, fault):
    with pytest.raises(ppl.ModelError, match=f"not the model that was fitted: {fault}"):
        ppl.load(VERSION_1, make_model(**changes))


def test_a_file_of_version_1_opens_whole():
    fit = ppl.load(VERSION_1)
    assert repr(fit).endswith("`square`: 2 chains of 16 draws, NOT converged>")
    assert list(map(repr, fit.outline.coords["label"])) == list(map(repr, LABELS))
    assert (fit.seed, repr(fit.plan)) == (3, "NUTS('scale', 'a/b')")
    assert fit.summary()["mean"]["a/b[v]"] == pytest.approx(-0.0532523586)
    assert fit.moments["square"].mean == pytest.approx(np.mean(fit["scale"] ** 2))
    assert np.all(fit["y"][..., ::2] == [1, 2])
    assert fit.sample_stats["diverging"].shape == (2, 16)
    assert fit.warnings and fit.stats and fit.timings and fit.state
    assert ppl.load(VERSION_1, make_model()).predict(g=["w"], x=[0])["y"].shape == (2, 16, 1)


@pytest.mark.thorough
def test_the_chains_in_a_file_of_version_1_continue():
    fit = ppl.load(VERSION_1, make_model())
    with pytest.warns(ppl.ConvergenceWarning):
        longer = fit.extend(4)
    assert longer.shape == (2, 20)
    np.testing.assert_array_equal(longer["a/b"][:, :16], fit["a/b"])


def test_a_label_of_an_unknown_type_is_kept_as_text(tmp_path):
    colours = list(enum.Enum("Colour", "RED BLUE"))
    model = ppl.Model(lambda: ppl.sample("x", dist.Normal(), dims="c"), coords={"c": colours})
    ppl.Fit({"x": np.zeros((1, 1, 2))}, model=model).save(tmp_path / "fit")
    assert list(ppl.load(tmp_path / "fit").summary().index) == ["x[Colour.RED]", "x[Colour.BLUE]"]
    assert ppl.load(tmp_path / "fit", model).outline.coords == {"c": colours}


def test_damaged_and_newer_files(tmp_path):
    path, whole = tmp_path / "fit", VERSION_1.read_bytes()
    header, arrays, _ = storage.read(VERSION_1, "fit", 1)
    spot = whole.index(arrays["draws/scale"].tobytes())
    for content in (b"", b"x,y\n", whole[:-100], whole[:spot] + b"spoilt" + whole[spot + 6 :]):
        path.write_bytes(content)
        with pytest.raises(ppl.FileError, match="damaged"):
            ppl.load(path)
    for changes in (
        {"coords": {"group": ["u"]}},
        {"coords": {"label": [["code", "x"]]}},
        {"plan": 1},
    ):
        storage.write(path, "fit", 1, header | changes, arrays)
        with pytest.raises(ppl.FileError, match="damaged"):
            ppl.load(path)
    storage.write(path, "fit", 2, header, arrays)
    with pytest.raises(ppl.FileError, match="version 2, from a newer ppl"):
        ppl.load(path)
