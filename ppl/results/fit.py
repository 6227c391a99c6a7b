"""The result of `ppl.infer`."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import plural, quoted
from ppl.results.summary import Labels, summarise

if TYPE_CHECKING:
    import pandas as pd


class Moments(NamedTuple):
    """A site's posterior mean and variance, over all chains and draws."""

    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Mapping[str, np.ndarray]):
    """Posterior draws: `fit["a"]` is a NumPy array of shape `(chains, draws, ...)`."""

    draws: dict[str, np.ndarray]
    labels: dict[str, Labels]
    """For each site, the labels along each of its axes."""
    incomplete: dict[str, np.ndarray]
    """The observations of each site that has some missing, as NaN. Its `draws` hold only those."""
    converged: bool
    seed: int
    """Passed to `infer` again, it gives the same draws."""
    plan: Any
    """The kernel as run."""
    stats: dict[str, dict[str, float]]
    """For each kernel: its `steps` and `acceptance_rate`, and how many steps had `divergences`,
    `nan_proposals`, or were `near_precision_limit`."""
    timings: dict[str, float]
    """Wall seconds of `plan`, `compile`, `warmup`, `sample` and `diagnostics`."""
    model: Any = None
    """The model that was fitted."""
    moments: dict[str, Moments] = field(default_factory=dict)
    """The sites of which `keep` asked for nothing more."""
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    """What happened at each draw, as `(chains, draws)` arrays under ArviZ's names."""
    state: dict[str, np.ndarray] = field(default_factory=dict)
    """Where the chains stopped, with their tuning and settings. Only `resume` reads it."""
    resume: Callable[["Fit", int], "Fit"] | None = None
    """Continues the chains of a fit by so many draws."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, site: str) -> np.ndarray:
        if site not in self.draws:
            raise KeyError(f"The fit has no `{site}`; it has {quoted(self.draws, most=20)}.")
        draws = self.draws[site]
        if (data := self.incomplete.get(site)) is None:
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

    def summary(
        self, sites: str | Sequence[str] | None = None, prob: float = 0.9
    ) -> "pd.DataFrame":
        """A row for each element: mean, sd, central `prob` interval, ESS, R-hat and MCSE.

        Of a site with missing observations, only those are listed.
        """
        names = self if sites is None else [sites] if isinstance(sites, str) else sites
        draws = {name: self.draws[name] if name in self else self[name] for name in names}
        return summarise(draws, {name: self._places(name) for name in draws}, prob)

    def _places(self, site: str) -> Iterable[tuple[Any, ...]]:
        places = itertools.product(*self.labels[site])
        if site in self.incomplete:
            return itertools.compress(places, np.isnan(self.incomplete[site]).ravel())
        return places

    def __repr__(self) -> str:
        chains, draws = next(iter(self.draws.values())).shape[:2]
        verdict = "converged" if self.converged else "NOT converged"
        size = f"{plural(chains, 'chain')} of {plural(draws, 'draw')}"
        return f"<Fit of {quoted(self)}: {size}, {verdict}>"
