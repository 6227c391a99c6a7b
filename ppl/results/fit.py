"""The result of `ppl.infer`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import plural, quoted
from ppl.results.summary import Labels, summarise

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Mapping[str, np.ndarray]):
    """Posterior draws: `fit["a"]` is a NumPy array of shape `(chains, draws, ...)`."""

    draws: dict[str, np.ndarray]
    labels: dict[str, Labels]
    """For each site, the labels along each of its axes."""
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

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, site: str) -> np.ndarray:
        if site not in self.draws:
            raise KeyError(f"The fit has no `{site}`; it has {quoted(self.draws, most=20)}.")
        return self.draws[site]

    def __iter__(self) -> Iterator[str]:
        return iter(self.draws)

    def __len__(self) -> int:
        return len(self.draws)

    def summary(
        self, sites: str | Sequence[str] | None = None, prob: float = 0.9
    ) -> "pd.DataFrame":
        """A row for each element: mean, sd, central `prob` interval, ESS, R-hat and MCSE."""
        names = self if sites is None else [sites] if isinstance(sites, str) else sites
        return summarise({name: self[name] for name in names}, self.labels, prob)

    def __repr__(self) -> str:
        chains, draws = next(iter(self.values())).shape[:2]
        verdict = "converged" if self.converged else "NOT converged"
        size = f"{plural(chains, 'chain')} of {plural(draws, 'draw')}"
        return f"<Fit of {quoted(self)}: {size}, {verdict}>"
