"""A fit as a file, which every later version must open whole. docs/results.md has the layout.

To change what a field means, raise `VERSION`, convert older files in `read`, and store a new sample
beside the old ones in tests/files. A new field needs only a default.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl import storage
from ppl.model.outline import Outline
from ppl.results import label_codec
from ppl.results.identity import identify

if TYPE_CHECKING:
    from ppl.results.fit import Fit

KIND, VERSION = "fit", 1
GROUPS = "draws", "mean", "variance", "observed", "sample_stats", "state"


@dataclass(frozen=True, repr=False)
class PlanText:
    """Prints as the kernel did. A kernel can hold a user's functions, so it is not stored."""

    table: str
    call: str

    def __str__(self) -> str:
        return self.table

    def __repr__(self) -> str:
        return self.call


def save(fit: "Fit", path: storage.PathLike) -> None:
    outline = fit.outline
    header = {
        "converged": bool(fit.converged),
        "warnings": list(fit.warnings),
        "seed": int(fit.seed),
        "plan": {"table": str(fit.plan), "call": repr(fit.plan)},
        "stats": {kernel: _numbers(figures) for kernel, figures in fit.stats.items()},
        "timings": _numbers(fit.timings),
        "dims": outline.dims,
        "coords": {dim: list(map(label_codec.encode, x)) for dim, x in outline.coords.items()},
        "identity": identify(fit.model, fit) if fit.model else fit.identity,
    }
    groups = {
        "draws": fit.draws,
        "mean": {name: moments.mean for name, moments in fit.moments.items()},
        "variance": {name: moments.variance for name, moments in fit.moments.items()},
        "observed": outline.observed,
        "sample_stats": fit.sample_stats,
        "state": fit.state,
    }
    arrays = {f"{group}/{name}": x for group in GROUPS for name, x in groups[group].items()}
    storage.write(path, KIND, VERSION, header, arrays)


def read(path: storage.PathLike) -> dict[str, Any]:
    """The fields of a `Fit`, with a pair of arrays for each of its `moments`."""
    header, arrays, _ = storage.read(path, KIND, VERSION)
    try:
        groups: dict[str, dict[str, np.ndarray]] = {group: {} for group in GROUPS}
        for key, array in arrays.items():
            group, name = key.split("/", 1)
            groups[group][name] = array
        outline = Outline(
            {site: tuple(dims) for site, dims in header["dims"].items()},
            {dim: list(map(label_codec.decode, x)) for dim, x in header["coords"].items()},
            groups["observed"],
        )
        _check_shapes(groups["draws"], outline)
        plain = "converged", "warnings", "seed", "stats", "timings", "identity"
        return {key: header[key] for key in plain} | {
            "draws": groups["draws"],
            "plan": PlanText(**header["plan"]),
            "moments": {name: (x, groups["variance"][name]) for name, x in groups["mean"].items()},
            "sample_stats": groups["sample_stats"],
            "state": groups["state"],
            "outline": outline,
        }
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise storage.damaged(path, KIND, repr(error)) from error


def _numbers(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in figures.items()}


def _check_shapes(draws: Mapping[str, np.ndarray], outline: Outline) -> None:
    if len({x.shape[:2] for x in draws.values()}) > 1 or any(x.ndim < 2 for x in draws.values()):
        raise ValueError("its sites differ in their number of draws")
    for site, x in draws.items():
        shape = outline.observed[site].shape if site in outline.observed else x.shape[2:]
        if tuple(map(len, outline.labels(site, shape))) != shape:
            raise ValueError(f"the labels of `{site}` do not fit its draws")
