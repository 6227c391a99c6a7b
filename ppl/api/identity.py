"""Telling whether stored chains belong to a model and its data."""

import hashlib
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ppl.api.model import Model
from ppl.model.structure import exactly, graph_structure


def identify(model: Model) -> dict[str, Any]:
    with jax.enable_x64(True):
        sites, terms = model.traced.recorded.values(), model.target.terms
    outputs = [site.value for site in sites] + [term.total for term in terms if term.total]
    return {
        "sites": {site.name: list(site.shape) for site in sites},
        "data": digest_arrays(model.dataset.arrays()),
        "graph": _digest(graph_structure(outputs, _roughly)),
        "build": build(),
    }


def difference(stored: Mapping[str, Any], found: Mapping[str, Any]) -> str:
    """What tells two models apart, if anything. Graphs compare only within one build."""
    if stored["sites"] != found["sites"]:
        return "a model with other sites or shapes"
    if stored["data"] != found["data"]:
        return "the model with other data"
    if stored["build"] == found["build"] and stored["graph"] != found["graph"]:
        return "another model with the same sites"
    return ""


def digest_arrays(arrays: Mapping[str, Any]) -> str:
    """Of the names and the numbers, whatever their types."""
    plain = {name: np.asarray(x) for name, x in sorted(arrays.items())}
    return _digest(
        [
            (name, x.shape, exactly(_floats(x, float)) if x.dtype.kind in "biuf" else x.tolist())
            for name, x in plain.items()
        ]
    )


@cache
def build() -> str:
    """This package's source and JAX's version, which together decide how a model is traced."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    source = hashlib.sha256(b"".join(path.read_bytes() for path in files))
    return f"jax {jax.__version__}, ppl {source.hexdigest()[:16]}"


def _roughly(array: np.ndarray) -> bytes:
    """Constants that were computed on another processor may differ in their last bits."""
    return exactly(_floats(array, np.float32) if array.dtype.kind == "f" else array)


def _floats(array: np.ndarray, dtype: Any) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.where(np.isnan(array), np.nan, array).astype(dtype).ravel()


def _digest(description: Any) -> str:
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(description))
    return hashlib.sha256(text.encode()).hexdigest()[:32]
