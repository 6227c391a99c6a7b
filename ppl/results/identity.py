"""Whether a model is the one that a stored fit came from.

Nothing here depends on how the model is traced or sampled, so it holds across versions. A model
may gain deterministic sites, and arguments for them, and still match.
"""

import hashlib
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ppl.arrays import Array, Values
from ppl.errors import ModelError, quoted
from ppl.model.batches import Batched
from ppl.model.graph import Point
from ppl.results import label_codec
from ppl.results.draws import Draws

PROBES = 8


def identify(model: Any, fit: Draws) -> dict[str, Any]:
    """What a file records of the model."""
    return _structure(model) | {"densities": _densities(model, fit)}


def check_identity(model: Any, fit: Draws, stored: Mapping[str, Any]) -> None:
    found = _structure(model)
    for part, fault in {
        "latents": "latent",
        "observed": "observed site",
        "factors": "factor",
    }.items():
        ours, theirs = found[part], stored[part]
        if odd := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
            raise _mismatch(f"the {fault} {quoted(odd)} is not the same")
    ours, theirs = found["data"], stored["data"]
    if odd := [name for name in ours if theirs.get(name, ours[name]) != ours[name]]:
        raise _mismatch(f"the data {quoted(odd)} have changed")
    for dim, labels in fit.outline.coords.items():
        now = model.dataset.coords.get(dim, ())
        if list(now) != labels and _encoded(now) != _encoded(labels):
            raise _mismatch(f"the labels of `{dim}` have changed")
    for name, now in _densities(model, fit).items():
        before = stored["densities"].get(name)
        if before and before["reads"] == now["reads"] and _differ(before["logs"], now["logs"]):
            raise _mismatch(f"the density of `{name}` has changed")


def _differ(before: list[float | None], now: list[float | None]) -> bool:
    """By more than a constant, which may change between versions."""
    old, new = np.array(before, float), np.array(now, float)
    if not np.array_equal(np.isnan(old), np.isnan(new)):
        return True
    slack = 1e-6 + 1e-9 * np.nanmax(abs(old), initial=0)
    return bool(np.any(abs(np.diff((new - old)[~np.isnan(old)])) > slack))


def _mismatch(fault: str) -> ModelError:
    return ModelError(
        f"This is not the model that was fitted: {fault}. Pass that one, or load the fit without "
        "a model. To use new data, pass them to `predict`."
    )


def _structure(model: Any) -> dict[str, Any]:
    with jax.enable_x64(True):
        traced = model.traced
    latents = [s for s in traced.statements.values() if s.name in traced.drawn and not s.observed]
    return {
        "latents": {statement.name: list(statement.shape) for statement in latents},
        "factors": {s.name: True for s in traced.statements.values() if s.family == "factor"},
        "observed": {name: _digest(x) for name, x in traced.outline.observed.items()},
        "data": {
            k: _digest(x) for k, x in model.dataset.arrays().items() if x.dtype.kind in "biuf"
        },
    }


def _digest(array: np.ndarray) -> str:
    """Of the numbers in single precision, since a logarithm's last bit differs between machines."""
    wide = np.asarray(array, float)
    with np.errstate(all="ignore"):
        # Large numbers can differ in their low digits alone, so those count if they are whole.
        rounded = np.where(wide % 1 == 0, wide, wide.astype(np.float32)) + 0.0
    canonical = np.where(np.isnan(wide), np.nan, rounded).astype("<f8")
    return hashlib.sha256(repr(array.shape).encode() + canonical.tobytes()).hexdigest()


def _densities(model: Any, fit: Draws) -> dict[str, Any]:
    """At a few draws, the log density of each statement that reads only sites that were kept."""
    chains, length = fit.shape
    rows = np.linspace(0, chains * length - 1, PROBES).astype(int)
    with jax.enable_x64(True):
        terms = [term for term in model.target.terms if term.reads and term.reads <= fit.keys()]
        names = {name for term in terms for name in term.reads}
        values = {name: fit.draws[name][np.divmod(rows, length)] for name in names}

        def logs(values: Values) -> list[Array]:
            point = Point(values)
            return [term.log_density(point) for term in terms]

        found = Batched(logs, 1)(PROBES, values) if terms else []
    return {
        term.name: {
            "reads": sorted(term.reads),
            "logs": [x if math.isfinite(x) else None for x in row.tolist()],
        }
        for term, row in zip(terms, found, strict=True)
    }


def _encoded(labels: Any) -> list[Any]:
    return list(map(label_codec.encode, labels))
