"""Runs that stop and carry on: checkpoints, Ctrl-C and `extend`."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from exact import assert_moments

import ppl
from ppl import distributions as dist
from ppl.api import identity, journal, pace
from ppl.api.checkpoint import Checkpoint
from ppl.api.resume import resume
from ppl.inference import Cycle, Gibbs, RandomWalk, Repeat
from ppl.inference.chains import Chains

STORED = Path(__file__).with_name("files") / "version1.checkpoint"
STORED_SUM = 559.8008711862


def pair(y, scale=1.0, factor=2.0):
    a = ppl.sample("a", dist.Normal(0, scale))
    b = ppl.sample("b", dist.Normal(a, 1), shape=30)
    ppl.deterministic("twice", factor * a)
    ppl.sample("y", dist.Normal(b, 1), obs=y)


MODEL = ppl.Model(pair, np.linspace(0, 2, 30))
KERNEL = Cycle(Repeat(RandomWalk("a"), 3), Gibbs("b"))
OPTIONS = {"draws": 750, "warmup": 2000, "keep": {"b": "moments"}, "seed": 0, "progress": False}


def fit(model=MODEL, kernel=KERNEL, **options):
    return ppl.infer(model, kernel, **OPTIONS | options)


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name])
    np.testing.assert_array_equal(found.moments["b"], expected.moments["b"])
    for label, figures in expected.stats.items():
        assert found.stats[label] == pytest.approx(figures)


@pytest.fixture(scope="module")
def unbroken():
    return fit()


@pytest.fixture
def short_legs(monkeypatch):
    monkeypatch.setattr(pace, "LEG_SECONDS", 0)
    monkeypatch.setattr(Checkpoint, "due", True)


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    """The file as it stood after each chunk of one run."""
    path, states, save = tmp_path_factory.mktemp("run") / "run", [], Checkpoint.save

    def keep_a_copy(*arguments):
        save(*arguments)
        states.append(path.read_bytes())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pace, "LEG_SECONDS", 0)
        patch.setattr(Checkpoint, "due", True)
        patch.setattr(Checkpoint, "save", keep_a_copy)
        fit(checkpoint=path)
    return states


@pytest.mark.parametrize("stage", [0, 5, 11, 18, 19, 22, -1])
def test_a_run_resumes_from_any_save_with_the_same_draws(tmp_path, unbroken, saves, stage):
    """A crash may also leave part of the next save behind."""
    (path := tmp_path / "run").write_bytes(saves[stage] + saves[-1][-999:])
    assert_same(resumed := fit(checkpoint=path, seed=None), unbroken)
    assert resumed.seed == 0 and resumed.converged
    assert_same(ppl.load(path, MODEL), unbroken)


def test_a_save_costs_the_same_however_long_the_run(saves):
    added = np.diff([len(state) for state in saves[-8:-2]])
    assert added.max() < 1.02 * added.min()


def test_superseded_entries_are_cleared_away(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "SLACK", 0)
    book, state = journal.Journal(tmp_path / "run"), {"x": np.zeros(5000)}
    for k in range(40):
        book.commit(
            [journal.Entry(0, True, {"k": k}, state), journal.Entry(1, False, {"k": k}, {})]
        )
    book = journal.Journal(tmp_path / "run")
    assert [entry.header["k"] for entry in book.read(0)] == [39]
    assert [entry.header["k"] for entry in book.read(1)] == list(range(40))
    assert book.path.stat().st_size < 5 * state["x"].nbytes


def test_a_run_of_open_length_resumes_to_the_same_length(tmp_path, short_legs, monkeypatch):
    options = {"draws": None, "target_ess": 900, "kernel": RandomWalk("a", scale=0.15)}
    whole, draw = fit(**options), Chains.draw
    assert whole["a"].shape[1] > 1000

    def crash(chains, room, start, stop):
        if start > 700:
            raise SystemExit
        draw(chains, room, start, stop)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Chains, "draw", crash)
        fit(checkpoint=tmp_path / "run", **options)
    assert_same(fit(checkpoint=tmp_path / "run", **options), whole)


@pytest.mark.thorough
def test_a_run_survives_being_killed(tmp_path):
    path, options = tmp_path / "run", {"draws": 30_000, "warmup": 30_000}
    script = (
        "import test_checkpoint as t; t.pace.LEG_SECONDS = 0; t.Checkpoint.due = True; "
        f"t.fit(checkpoint={str(path)!r}, **{options})"
    )
    folders = os.pathsep.join([str(Path(__file__).parent), str(Path(ppl.__file__).parents[1])])
    for drawn in (0, 5000):
        child = subprocess.Popen(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": folders}
        )
        while child.poll() is None and _drawn(path) < drawn:
            time.sleep(0.02)
        child.kill()
        assert child.wait() == -signal.SIGKILL
    assert_same(fit(checkpoint=path, **options), fit(**options))


def _drawn(path):
    try:
        return Checkpoint(path).load().header["drawn"] if path.exists() else -1
    except ppl.FileError:  # It was compacted while being read.
        return -1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": MODEL.with_data(y=np.linspace(0, 2, 30) + 1e-12)}, "other data"),
        ({"model": ppl.Model(lambda y: pair(y, 1.001), np.linspace(0, 2, 30))}, "another model"),
        ({"model": ppl.Model(lambda y: pair(y, 1.0, 3.0), np.linspace(0, 2, 30))}, "another model"),
        ({"kernel": RandomWalk("a")}, "`kernel`"),
        ({"chains": 5}, "4 for `chains`"),
        ({"seed": 1}, "`seed`"),
        ({"init": {"a": 0.0}}, "`init`"),
        ({"keep": ["a"]}, "`keep`"),
        ({"draws": 10}, "already holds 750"),
    ],
)
def test_another_call_is_refused_and_the_file_left_alone(tmp_path, saves, change, message):
    (path := tmp_path / "run").write_bytes(saves[-1])
    with pytest.raises(ppl.ModelError, match=message):
        fit(checkpoint=path, **change)
    assert path.read_bytes() == saves[-1]


def test_a_damaged_foreign_or_newer_file_is_refused_and_left_alone(tmp_path, saves):
    whole, path = saves[-1], tmp_path / "run"
    newer = journal.MAGIC + journal._frame(2, len(whole), False) + whole[journal.SEAL :]
    flipped = whole[:-5000] + bytes([whole[-5000] ^ 1]) + whole[-4999:]
    cases = dict.fromkeys([b"", whole[:20], whole[:-1], flipped, b"y\n1.0\n" * 9], "damaged")
    for content, message in (cases | {newer: "newer"}).items():
        path.write_bytes(content)
        with pytest.raises(ppl.FileError, match=message):
            fit(checkpoint=path)
        assert path.read_bytes() == content


def test_a_full_disk_leaves_the_last_good_file(tmp_path, saves, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (path := tmp_path / "run").write_bytes(saves[22])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"Could not write .*run: No space"):
        fit(checkpoint=path)
    assert path.read_bytes() == saves[22]


def test_two_runs_cannot_share_a_file(tmp_path):
    entries = [journal.Entry(0, True, {}, {})]
    journal.Journal(path := tmp_path / "run").commit(entries)
    first, second = journal.Journal(path), journal.Journal(path)
    first.commit(entries)
    with pytest.raises(ppl.FileError, match="another run"):
        second.commit(entries)


def test_ctrl_c_returns_the_draws_so_far(unbroken, short_legs, monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    draw = Chains.draw

    def interrupt(chains, room, start, stop):
        if start <= 250 < stop:
            signal.raise_signal(signal.SIGINT)
        draw(chains, room, start, stop)

    with monkeypatch.context() as patch, pytest.warns(ppl.ConvergenceWarning, match="interrupted"):
        patch.setattr(Chains, "draw", interrupt)
        part = fit()
    length = part["a"].shape[1]
    assert not part.converged and 250 < length < 750
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same(part.extend(750 - length), unbroken)


def test_extending_gives_the_draws_of_a_longer_run(unbroken, tmp_path):
    short = fit(draws=533, checkpoint=tmp_path / "run")
    short.save(tmp_path / "fit")
    loaded = ppl.load(tmp_path / "fit", MODEL)
    for longer in (short.extend(217), loaded.extend(217), fit(checkpoint=tmp_path / "run")):
        np.testing.assert_array_equal(longer["a"], unbroken["a"])
        np.testing.assert_allclose(longer.moments["b"], unbroken.moments["b"], rtol=1e-10)
        assert longer.stats == unbroken.stats
    assert short["a"].shape == (4, 533)
    with pytest.raises(ppl.ModelError, match="other data"):
        replace(short, model=MODEL.with_data(y=np.zeros(30))).extend(1)


def test_a_users_kernel_extends_only_while_it_is_at_hand():
    class RandomWalk(ppl.inference.RandomWalk):
        pass

    short = fit(kernel=Cycle(Repeat(RandomWalk("a"), 3), Gibbs("b")))
    assert short.extend(5)["a"].shape == (4, 755)
    with pytest.raises(ppl.ModelError, match="holds code"):
        resume(short, 5)


def test_a_checkpoint_opens_with_its_labels_and_without_its_model(tmp_path):
    def gaps(y):
        ppl.sample("y", dist.Normal(ppl.sample("m", dist.Normal()), 1), obs=y, dims="day")

    model = ppl.Model(gaps, [1.0, np.nan, 2.0], coords={"day": ["Mon", "Tue", "Wed"]})
    whole = fit(model, None, keep=None, checkpoint=tmp_path / "run")
    opened = ppl.load(tmp_path / "run")
    assert opened.converged and list(opened.summary().index) == ["m", "y[Tue]"]
    np.testing.assert_array_equal(opened["y"], whole["y"])


def test_a_checkpoint_of_version_1_opens_and_resumes(tmp_path):
    """The file holds 150 draws of `fit(keep=["a"])`."""
    path = shutil.copy(STORED, tmp_path)
    stored = ppl.load(path)["a"]
    assert stored.shape == (4, 150) and stored.sum() == pytest.approx(STORED_SUM, abs=1e-9)
    with pytest.raises(ppl.ModelError, match="another density"):
        fit(ppl.Model(lambda y: pair(y, 1.001), np.linspace(0, 2, 30)), keep=["a"], checkpoint=path)
    longer = fit(keep=["a"], draws=2000, checkpoint=path)["a"]
    np.testing.assert_array_equal(longer[:, :150], stored)
    assert_moments(longer, 15 / 16, 1 / 16)


def test_draws_outlive_a_tuning_that_no_longer_fits(tmp_path, saves, monkeypatch):
    (path := tmp_path / "run").write_bytes(saves[22])
    stored = ppl.load(path)["a"]
    monkeypatch.setattr(identity, "build", lambda: "a later one")
    walk = RandomWalk.transition
    monkeypatch.setattr(RandomWalk, "transition", lambda _, t: walk(RandomWalk("a", scale=0.4), t))
    with pytest.warns(UserWarning, match="warm up again"):
        longer = fit(checkpoint=path, draws=2000)
    np.testing.assert_array_equal(longer["a"][:, : stored.shape[1]], stored)
    assert_moments(longer["a"], 15 / 16, 1 / 16)
    np.testing.assert_array_equal(ppl.load(path)["a"], longer["a"])
