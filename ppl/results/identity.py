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

from ppl.errors import ModelError, quoted
from ppl.results import label_codec
from ppl.results.draws import Draws


def identify(model: Any, fit: Draws) -> dict[str, Any]:
    """What a file records of the model."""
    return _structure(model) | {"log_joint": _log_joints(model, fit)}


def check_identity(model: Any, fit: Draws, stored: Mapping[str, Any]) -> None:
    found = _structure(model)
    for part, fault in (("latents", "latent"), ("observed", "observed site")):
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
    # Differences, because the constant in a density may change between versions.
    before, now = np.array(stored["log_joint"]), np.array(_log_joints(model, fit))
    slack = 1e-6 + 1e-9 * np.abs(before).max(initial=0)
    if len(before) != len(now) or np.any(abs(np.diff(now - before)) > slack):
        raise _mismatch("its density has changed, through a prior or another line of the function")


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


def _log_joints(model: Any, fit: Draws) -> list[float]:
    """At a few draws, if every latent was kept."""
    with jax.enable_x64(True):
        names = list(model.target.sites)
    if not names or not all(name in fit for name in names):
        return []
    rows = np.linspace(0, fit.shape[1] - 1, min(fit.shape[1], 4)).astype(int)
    found = [float(model.log_joint({n: fit.draws[n][0, k] for n in names})) for k in rows]
    return [x for x in found if math.isfinite(x)]


def _encoded(labels: Any) -> list[Any]:
    return list(map(label_codec.encode, labels))
