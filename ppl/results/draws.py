"""Labelled draws of some sites: what a fit and a prediction have in common."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.arrays import Shape
from ppl.errors import as_names, check_names, quoted, suggestion
from ppl.model.labels import show
from ppl.model.outline import Outline

Sites = str | Sequence[str] | None


class Draws(Mapping[str, np.ndarray]):
    """A mapping from each site to a NumPy array of shape `(chains, draws, ...)`."""

    draws: dict[str, np.ndarray]
    """As stored: of a site with missing observations, only those."""
    outline: Outline

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, site: str) -> np.ndarray:
        if site not in self.draws:
            raise KeyError(
                f"There are no draws of `{site}`, only of {quoted(self, most=20) or 'nothing'}."
                f"{suggestion(site, self)}"
            )
        draws = self.draws[site]
        if (data := self.outline.observed.get(site)) is None:
            return draws
        whole = np.empty(draws.shape[:2] + data.shape, draws.dtype)
        whole[...] = np.nan_to_num(data)
        whole[:, :, np.isnan(data)] = draws.reshape(*draws.shape[:2], -1)
        return whole

    def __contains__(self, site: object) -> bool:
        return site in self.draws

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    def __len__(self) -> int:
        return len(self.draws)

    @property
    def shape(self) -> Shape:
        """The number of chains, and of draws in each."""
        return next(iter(self.draws.values())).shape[:2]

    def elements(self, site: str) -> np.ndarray:
        """The stored draws of a site as `(chains, draws, elements)`."""
        draws = self.draws[site]
        return draws.reshape(*draws.shape[:2], int(np.prod(draws.shape[2:])))

    def places(self, site: str) -> Iterable[tuple[Any, ...]]:
        """The labels of each of a site's stored elements."""
        if (data := self.outline.observed.get(site)) is None:
            return itertools.product(*self.outline.labels(site, self._site_shape(site)))
        places = itertools.product(*self.outline.labels(site, data.shape))
        return itertools.compress(places, np.isnan(data).ravel())

    def row_names(self, site: str) -> Iterator[str]:
        """The name of each of a site's stored elements, such as `a[AITKIN]`."""
        for place in self.places(site):
            yield f"{site}[{', '.join(map(show, place))}]" if place else site

    def _site_shape(self, site: str) -> Shape:
        return self.draws[site].shape[2:]

    def _chosen(self, sites: Sites, known: Sequence[str]) -> list[str]:
        names = list(dict.fromkeys(known if sites is None else as_names(sites)))
        check_names(names, known, f"The {type(self).__name__.lower()} has no site")
        return names
