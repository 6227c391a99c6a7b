"""Draws as an ArviZ `DataTree`, under names that xarray accepts."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.model.labels import as_index, show
from ppl.model.outline import Outline
from ppl.results.draws import Draws
from ppl.results.loo import Likelihood

if TYPE_CHECKING:
    import xarray as xr

SAMPLE_DIMS = ("chain", "draw")


class Tree:
    """Collects groups. `sites` are all the model's, since no dimension may share their names."""

    def __init__(self, sites: Collection[str]) -> None:
        self._sites, self._groups = sites, dict[str, Any]()

    def add(self, group: str, name: str, values: np.ndarray, outline: Outline) -> None:
        """A whole array. Outside `observed_data`, it starts with the chains and the draws."""
        leading = () if group == "observed_data" else SAMPLE_DIMS
        shape = values.shape[len(leading) :]
        given = outline.dims.get(name, ())[: len(shape)]
        dims: list[str] = []
        for dim in given or [f"{name}_dim_{k}" for k in range(len(shape))]:
            dims.append(_unique(dim, "_dim", [*self._sites, *SAMPLE_DIMS, *dims]))
        labels = map(coordinate, outline.labels(name, shape))
        self._add(group, name, values, leading, dict(zip(dims, labels, strict=True)))

    def add_entries(self, group: str, name: str, values: np.ndarray, coords: Any) -> None:
        """Some of an array's entries, along one axis."""
        self._add(group, name, values, SAMPLE_DIMS, coords)

    def add_draws(self, group: str, draws: Draws) -> None:
        for name, values in draws.draws.items():
            if name in draws.outline.observed:
                coords = {f"{name}_missing": entry_labels(list(draws.places(name)))}
                self.add_entries(group, name, draws.elements(name), coords)
            else:
                self.add(group, name, values, draws.outline)

    def _add(self, group: str, name: str, values: Any, leading: Any, coords: Any) -> None:
        import xarray as xr

        coords = {dim: np.arange(n) for dim, n in zip(leading, values.shape, strict=False)} | coords
        coords = {dim.replace("/", "_"): labels for dim, labels in coords.items()}
        taken = [*SAMPLE_DIMS, *(site for site in self._sites if site != name)]
        array = xr.DataArray(values, coords, list(coords))
        self._groups.setdefault(group, {})[_unique(name, "_", taken)] = array

    def build(self) -> "xr.DataTree":
        import xarray as xr

        attrs = {"inference_library": "ppl"}
        groups = {name: xr.Dataset(arrays, attrs=attrs) for name, arrays in self._groups.items()}
        return xr.DataTree.from_dict(groups)


def _unique(name: str, suffix: str, taken: Collection[str]) -> str:
    name = name.replace("/", "_")  # In a tree, it would separate groups.
    return _unique(name + suffix, suffix, taken) if name in taken else name


def coordinate(labels: Sequence[Any]) -> np.ndarray:
    """Numbers and times as they are, and all else as text, which every file format can hold."""
    values = np.asarray(as_index(labels))
    if values.dtype.kind in "biufmM":
        return values
    text = [show(label) for label in labels]
    return np.array(text if len(set(text)) == len(text) else list(map(repr, labels)), str)


def entry_labels(places: Sequence[tuple[Any, ...]]) -> np.ndarray:
    return coordinate([place[0] if len(place) == 1 else place for place in places])


def observations(outline: Outline, likelihoods: Sequence[Likelihood]) -> dict[str, np.ndarray]:
    """One dimension that runs over the observed events of these sites, with its labels."""
    places: list[tuple[Any, ...]] = []
    for site, _, seen in likelihoods:
        labels = outline.labels(site, seen.shape)
        prefix = (site,) if len(likelihoods) > 1 else ()
        rows = np.argwhere(seen).tolist()
        places += [(*prefix, *(x[k] for x, k in zip(labels, row, strict=True))) for row in rows]
    return {"observation": entry_labels(places)}


def to_tree(
    fit: Any,
    log_likelihoods: Sequence[tuple[Likelihood, np.ndarray]],
    prediction: Any,
    prior: Mapping[str, np.ndarray],
) -> "xr.DataTree":
    outline = fit.outline
    tree = Tree({*fit, *outline.observed, *outline.dims, *prior, *(prediction or ())})
    tree.add_draws("posterior", fit)
    for name, values in fit.sample_stats.items():
        tree.add_entries("sample_stats", name, values, {})
    for name, values in outline.observed.items():
        tree.add("observed_data", name, values, outline)
    for part, values in log_likelihoods:
        if part.seen.all():
            tree.add(
                "log_likelihood", part.site, values.reshape(fit.shape + part.seen.shape), outline
            )
        else:
            coords = {f"{part.site}_observed": observations(outline, [part])["observation"]}
            tree.add_entries("log_likelihood", part.site, values.reshape(*fit.shape, -1), coords)
    if prediction:
        tree.add_draws(
            "predictions" if prediction.on_new_data else "posterior_predictive", prediction
        )
    for name, values in prior.items():
        group = "prior_predictive" if name in outline.observed else "prior"
        tree.add(group, name, np.asarray(values)[None], outline)
    return tree.build()
