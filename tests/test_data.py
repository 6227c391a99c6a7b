"""Data as users bring it gives the same model as clean arrays, or an error that names the cause."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import ppl
from ppl import distributions as dist

NAN = np.nan
X = np.array([1.0, 2.0, 3.0])


def refused(pattern):
    return pytest.raises(ppl.ModelError, match=f"(?s){pattern}")


def seen(**data):
    """What the function is given."""
    found = {}
    ppl.Model(lambda **arguments: found.update(arguments), **data)
    return found


@pytest.mark.parametrize(
    ("column", "clean"),
    [
        (pd.Series([1, None, 3], dtype="Int64"), [1, NAN, 3]),
        (pd.Series([1, 2, 3], dtype="Int8"), [1, 2, 3]),
        (pd.Series([0.5, None, 3], dtype="Float32"), [0.5, NAN, 3]),
        (pd.Series([True, None, False], dtype="boolean"), [1, NAN, 0]),
        (pd.Series([True, False], dtype="boolean"), [True, False]),
        (pd.Series([5, None, 7], dtype="category"), [5, NAN, 7]),
        (pd.Series([Decimal("1.5"), None]), [1.5, NAN]),
        (pl.Series([1, None, 3]), [1, NAN, 3]),
        (pl.Series([1, 2, 3], dtype=pl.UInt8), [1, 2, 3]),
        (pl.Series([True, None, False]), [1, NAN, 0]),
        (pl.Series([Decimal("1.5"), None]), [1.5, NAN]),
        (np.ma.masked_equal([1, -999, 3], -999), [1, NAN, 3]),
        ([np.ma.masked_equal([1, -999], -999), np.ma.array([3, 4])], [[1, NAN], [3, 4]]),
        ([1, None, pd.NA], [1, NAN, NAN]),
        (pd.DataFrame({"a": [0.5, 2], "b": [True, False]}), [[0.5, 1], [2, 0]]),
        (pd.DataFrame({"a": [1, None], "b": [3, 4]}).convert_dtypes(), [[1, 3], [NAN, 4]]),
        (pd.get_dummies(["u", "v"]), [[True, False], [False, True]]),
        (pl.DataFrame({"a": [0.5, None], "b": [True, False]}), [[0.5, 1], [NAN, 0]]),
    ],
)
def test_columns_and_frames_become_plain_arrays(column, clean):
    np.testing.assert_array_equal(seen(x=column)["x"], np.array(clean), strict=True)


DAYS = [datetime.date(2024, 3, day) for day in (9, 2, 9)]
STAMPS = pd.to_datetime(DAYS)


@pytest.mark.parametrize(
    ("column", "rows"),
    [
        (["z", "m", "z"], ["m", "z"]),
        (np.array(["z", "m", "z"]), ["m", "z"]),
        (pd.Series(["z", "m", "z"], dtype="string"), ["m", "z"]),
        (pd.Categorical(["a", "z", "a"], ["z", "a"]), ["z", "a"]),
        (pd.Series([20, 3, 20], dtype="Int64"), ["3", "20"]),
        ([True, False, True], ["False", "True"]),
        (pd.cut([9, 1, 9], [0, 5, 10]), ["(0, 5]", "(5, 10]"]),
        (pl.Series(["z", "m", "z"]), ["m", "z"]),
        (pl.Series(["z", "m", "z"], dtype=pl.Categorical), ["m", "z"]),
        (pl.Series(["a", "z", "a"], dtype=pl.Enum(["z", "a"])), ["z", "a"]),
        ([("b", 1), ("a", 2), ("b", 1)], ["(a, 2)", "(b, 1)"]),
        (pd.Series([(2, 1), (1, 2), (2, 1)]), ["(1, 2)", "(2, 1)"]),
        (pd.MultiIndex.from_arrays([list("bab"), [1, 2, 1]]), ["(a, 2)", "(b, 1)"]),
        (DAYS, ["2024-03-02", "2024-03-09"]),
        (pd.Series(STAMPS), ["2024-03-02", "2024-03-09"]),
        (pl.Series(DAYS), ["2024-03-02", "2024-03-09"]),
        (STAMPS.to_period("D"), ["2024-03-02", "2024-03-09"]),
        (STAMPS.tz_localize("UTC"), ["2024-03-02 00:00:00+00:00", "2024-03-09 00:00:00+00:00"]),
    ],
)
def test_labels_of_any_type_are_coded_and_reach_the_table(column, rows):
    model = ppl.Model(effects, column, X, index={"g": "group"})
    listed = ppl.Model(effects, column, X, index={"g": "group"}, coords=model.dataset.coords)
    for each in (model, listed, model.with_data(g=column)):
        np.testing.assert_array_equal(each.dataset.arguments["g"], [1, 0, 1])
    fit = ppl.Fit({"a": np.zeros((1, 1, 2))}, model=model)
    assert list(fit.summary().index) == [f"a[{row}]" for row in rows]


def effects(g, y, u=0.0):
    a = ppl.sample("a", dist.Normal(u), dims="group")
    ppl.sample("y", dist.Normal(a[g]), obs=y)


@pytest.mark.parametrize(
    "column",
    [
        ["u", NAN, "v"],
        pd.Series(["u", None, "v"], dtype="string"),
        pd.Categorical(["u", None, "v"]),
        pl.Series([1, None, 2]),
        np.ma.masked_equal([1, -9, 2], -9),
        pd.to_datetime(["2024-01-01", None, "2024-01-02"]),
    ],
)
def test_a_missing_label(column):
    with refused("`g` has a missing label at row 1"):
        ppl.Model(effects, column, X, index={"g": "group"})


def test_with_data_keeps_the_codes_and_adds_new_labels_after_them():
    model = ppl.Model(effects, list("mzm"), X, index={"g": "group"}).with_data(g=list("azm"))
    expected = stats.norm.logpdf([0, 1, 2]).sum() + stats.norm([2, 1, 0]).logpdf(X).sum()
    assert model.log_joint({"a": [0, 1, 2]}) == pytest.approx(expected)
    listed = ppl.Model(effects, list("mzm"), X, index={"g": "group"}, coords={"group": ["z", "m"]})
    with refused("'a', not a label of `group`"):
        listed.with_data(g=list("azm"))
    with refused("`g` holds labels of `group`, so pass it"):
        listed.with_data(coords={"group": ["m", "z"]})
    with refused("'1' is not a label of `group`, but 1 is"):
        ppl.Model(effects, [1, 2, 1], X, index={"g": "group"}).with_data(g=list("121"))


def test_rows_are_never_paired_against_their_indexes():
    x = pd.Series(X, index=[30, 10, 20])
    with refused(r"`x` and `more\['y'\]`.*different indexes"):
        seen(x=x, more={"y": x.sort_index()})
    model = ppl.Model(lambda x, y: None, x, x)
    with refused("`x` and `y`.*different indexes"):
        model.with_data(y=x.sort_index())
    model.with_data(x=x.sort_index(), y=x.sort_index())


def test_a_table_of_groups_must_be_in_the_order_of_the_codes():
    u = pd.Series({"z": 1.0, "m": 2.0})
    with refused("`u` is indexed by the labels of `group`, but not in their order.*`m`, `z`"):
        ppl.Model(effects, list("mzm"), X, u, index={"g": "group"})
    ppl.Model(effects, list("mzm"), X, u, index={"g": "group"}, coords={"group": u.index})
    ppl.Model(effects, u.index, u, index={"g": "group"})  # These rows are observations.


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ppl.Model(lambda d: d["x"], pd.DataFrame({"x": X})), "arrives as a matrix"),
        (lambda: ppl.Model(lambda d: d.x, pd.DataFrame({"x": X})), "no attribute 'x'.*lambda"),
        (lambda: ppl.Model(lambda d: d["z"], {"x": X}), "there is no key 'z'"),
        (lambda: ppl.Model(lambda floor: None, flor=X), "Did you mean `floor`"),
        (lambda: ppl.Model(effects, list("mzm"), X, index={"g": "groups"}), "mean `groups`"),
        (lambda: ppl.Model(effects, list("mzm"), X, index=["g"]), "`index` maps"),
        (lambda: ppl.Model(effects, list("mzm"), X, coords={"group": 2}), "list of labels"),
        (lambda: ppl.Model(effects, [0], [1], coords={"group": list("mzm")}), "repeat"),
        (
            lambda: ppl.Model(effects, list("mzm"), X, coords={"group": [1]}),
            "`g` holds text.*`index`",
        ),
    ],
)
def test_slips_with_data(call, message):
    with refused(message):
        call()


def test_a_dimension_has_one_size():
    def model():
        ppl.sample("a", dist.Normal(), shape=2, dims="k")
        ppl.sample("b", dist.Normal(), shape=3, dims="k")

    with refused(r"`b` has shape \(3,\), but `k` has had size 2"):
        ppl.Model(model)


def test_the_columns_of_a_frame_must_be_in_the_order_of_their_labels():
    frame = pd.DataFrame({"u": X, "v": 2 * X})
    with refused("columns of `design` are the labels of `term`, in another order"):
        ppl.Model(lambda design: None, frame, coords={"term": ["v", "u"]})
    model = ppl.Model(lambda design: None, frame, coords={"term": frame.columns})
    fewer = model.with_data(design=frame[["v"]], coords={"term": ["v"]})
    np.testing.assert_array_equal(fewer.dataset.arguments["design"], 2 * X[:, None])
