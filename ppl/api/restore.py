"""Putting a run back where a snapshot left it."""

import warnings
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from ppl.api.identity import difference
from ppl.api.run import Run
from ppl.api.snapshot import Snapshot, named_leaves, with_leaves
from ppl.errors import ModelError
from ppl.inference.chains import State, select
from ppl.inference.recording import Draws
from ppl.inference.starts import start_densities
from ppl.inference.trials import Trials


def restore(run: Run, snapshot: Snapshot, source: str) -> None:
    """`source` names the snapshot in messages."""
    header, groups = snapshot.header, snapshot.groups
    same_build = _check_model(run, snapshot, source)
    run.origin = header["origin"] | {"model": run.origin["model"]}
    run.starts, run.doubts = groups["starts"], header["doubts"]["earlier"]
    run.draws, run.drawn = gather(snapshot.draws, header["drawn"]), header["drawn"]
    run.growth.resume(header["growth"], run.drawn)
    state = State(groups["chains"]["keys"], groups["values"], (), snapshot.sums)
    # Another build may divide warm-up differently, but any tuning of the right shape is valid.
    if not ((same_build or run.drawn) and _take_up(run, snapshot, state)):
        warnings.warn(
            f"{source} comes from another version of ppl or another platform, and its tuning no "
            f"longer applies. Its {run.drawn:,} draws a chain are kept, and the chains warm up "
            "again from where they are.",
            stacklevel=4,
        )
        run.trials, run.doubts = Trials(), run.doubts + header["doubts"]["updates"]
        run.begin(state, header["chunk"]["number"] + 1)


def gather(stretches: Iterable[Draws], length: int) -> Draws:
    """Stretches of draws end to end. A figure that some of them lack is zero there."""
    whole, start = Draws({}, {}), 0
    for stretch in stretches:
        for shelves, arrays in zip(whole, stretch, strict=True):
            for name, x in arrays.items():
                if x.shape[1] == length:
                    shelves[name] = x
                    continue
                if name not in shelves:
                    shelves[name] = np.zeros((len(x), length, *x.shape[2:]), x.dtype)
                shelves[name][:, start : start + x.shape[1]] = x
        start += jax.tree.leaves(stretch)[0].shape[1]
    return whole


def check_same(stored: dict[str, Any], found: dict[str, Any], source: str) -> None:
    if what := difference(stored, found):
        raise ModelError(f"{source} belongs to {what}. It is left as it is.")


def _check_model(run: Run, snapshot: Snapshot, source: str) -> bool:
    """Returns whether this build wrote the snapshot. If not, the densities must be as stored."""
    origin, found = snapshot.header["origin"], run.origin["model"]
    check_same(origin["model"], found, source)
    if origin["model"]["build"] == found["build"]:
        return True
    places = [select(snapshot.groups["starts"], k) for k in range(len(origin["densities"]))]
    densities = start_densities(run.model.target, places, run.compiler)
    tolerance = np.finfo(run.settings.dtype).eps ** 0.65
    if not np.allclose(densities, origin["densities"], tolerance, tolerance):
        raise ModelError(f"{source} belongs to a model with another density. It is left as it is.")
    return False


def _take_up(run: Run, snapshot: Snapshot, state: State) -> bool:
    """Carry on with the stored plan and tuning, if they are what this build would have."""
    header, groups = snapshot.header, snapshot.groups
    run.trials = Trials(**header["trials"])
    if header["platform"] != run.placement.platform or not run.has_plan(run.trials.running):
        return False
    transition, stored = run.plan.transition(run.model.target), groups.get("tunings", {})
    blank = tuple(update.initial_tuning() for update in transition.updates)
    shapes = {name: np.shape(x) for name, x in named_leaves(blank).items()}
    if repr(run.plan) != header["plan"]["repr"] or shapes != {
        name: x.shape[1:] for name, x in stored.items()
    }:
        return False
    count, chunk = run.settings.chains, header["chunk"]
    rows = {name: np.broadcast_to(x, (count, *shapes[name])) for name, x in stored.items()}
    run.set_up(transition, state._replace(tunings=with_leaves(blank, rows)), chunk["steps"])
    chains, warmup = run.chains, run.warmup
    chains.number, chains.used = chunk["number"], chunk["used"]
    chains.totals = groups["chains"]["totals"].copy()
    for update, doubt in zip(chains.updates, header["doubts"]["updates"], strict=True):
        update.doubt = doubt
    records = [with_leaves(warmup.record_shapes, leaves) for leaves in snapshot.records]
    warmup.resume(header["warmup"], groups.get("anchors", {}), records)
    return True
