"""The result of `ppl.infer`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from ppl.arrays import Shape
from ppl.errors import ModelError, as_names, check_count, quoted
from ppl.model.outline import Outline
from ppl.model.prediction import Predictive
from ppl.results import display, files, loo, tree
from ppl.results.draws import Draws, Sites
from ppl.results.plot import plot_draws
from ppl.results.prediction import Prediction, check_room, draw_predictions
from ppl.results.summary import Table
from ppl.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class Moments(NamedTuple):
    """A site's posterior mean and variance, over all chains and draws."""

    mean: np.ndarray
    variance: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Draws):
    """Posterior draws: `fit["a"]` is a NumPy array of shape `(chains, draws, ...)`.

    For a site with missing observations it is the whole array, with those imputed.
    """

    draws: dict[str, np.ndarray]
    converged: bool = False
    seed: int = 0
    """Passed to `infer` again, it gives the same draws."""
    plan: Any = None
    """The kernel as run. After `ppl.load`, only its text."""
    stats: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each kernel: its `steps` and `acceptance_rate`, and how many steps had `divergences`,
    `nan_proposals`, or were `near_precision_limit`."""
    timings: dict[str, float] = field(default_factory=dict)
    """Wall seconds of `plan`, `compile`, `warmup`, `sample` and `diagnostics`."""
    model: Any = None
    """The model that was fitted."""
    moments: dict[str, Moments] = field(default_factory=dict)
    """The sites of which `keep` asked for nothing more."""
    sample_stats: dict[str, np.ndarray] = field(default_factory=dict)
    """What happened at each draw, as `(chains, draws)` arrays under ArviZ's names."""
    state: dict[str, np.ndarray] = field(default_factory=dict)
    """Where the chains stopped, with their tuning and settings. It is `resume`'s to read."""
    resume: Callable[["Fit", int], "Fit"] | None = None
    """Continues the chains of a fit by so many draws."""
    warnings: list[str] = field(default_factory=list)
    """Why the fit has not `converged`."""
    outline: Outline = None  # type: ignore[assignment]
    """The sites' dimensions, labels and observations. By default, the model's."""
    identity: dict[str, Any] | None = None
    """From a file: what a model must match to be the fitted one."""

    def __post_init__(self) -> None:
        if self.outline is None:
            with jax.enable_x64(True):
                outline = self.model.traced.outline if self.model else Outline()
            object.__setattr__(self, "outline", outline)

    @property
    def shape(self) -> Shape:
        """The number of chains, and of draws in each."""
        return super().shape if self.draws else tuple(self.state["shape"].tolist())

    def anchors(self, site: str) -> np.ndarray | None:
        """For many short chains: `(chains, elements)` values by which nested R-hat groups them."""
        found = self.state.get(f"anchors/{site}")
        return None if found is None else found.reshape(len(found), found[0].size)

    def summary(
        self, sites: Sites = None, prob: float = 0.9, *, diagnostics: bool = True
    ) -> "pd.DataFrame":
        """A row for each element: mean, sd, central `prob` interval, ESS, R-hat and MCSE.

        Of a site with missing observations, only those are listed. The last four columns take most
        of the time, and `diagnostics=False` leaves them out.
        """
        table = Table(prob, diagnostics)
        for name in self._chosen(sites, [*self, *self.moments]):
            if name in self:
                table.add(self.row_names(name), self.elements(name), self.anchors(name))
            else:
                table.add_moments(self.row_names(name), *self.moments[name])
        return table.frame()

    def extend(self, draws: int) -> "Fit":
        """A longer fit, which continues the same chains by `draws` each. This one is unchanged."""
        self._fitted_model("extend")
        if self.resume is None:
            raise ModelError("This fit does not hold the state of its chains.")
        return self.resume(self, check_count("draws", draws))

    def predict(
        self,
        data: Mapping[str, Any] | None = None,
        /,
        *,
        sites: Sites = None,
        resample: Sites = (),
        draws: int | None = None,
        seed: int | None = None,
        coords: Mapping[str, Any] | None = None,
        **new_data: Any,
    ) -> Prediction:
        """Posterior predictive draws. Data that are not passed keep their fitted values.

        Old observations are discarded. Known labels keep their draws, and new ones are drawn given
        their fitted parents.

        Args:
            data: new data by name, for arguments that share a name with one of these options.
            sites: what to return. By default, the observed and deterministic sites.
            resample: latents to draw afresh given their parents, whatever their new shape.
            draws: use so many evenly spaced draws of each chain. By default, all.
            coords: new labels. Along a dimension of a latent, they extend the fitted ones.
        """
        model, new_data = self._fitted_model("predict"), {**(data or {}), **new_data}
        wanted = None if sites is None else list(dict.fromkeys(as_names(sites)))
        with jax.enable_x64(True):
            predictive = Predictive(
                model.dataset, model.traced, new_data, coords, wanted, as_names(resample or ())
            )
            values = draw_predictions(self, predictive.recipe, draws, seed)
        return Prediction(values, predictive.outline, bool(new_data or coords))

    def loo(self, site: Sites = None) -> Any:
        """PSIS-LOO over the observed entries of `site`, or of every observed site.

        Discrete latents that belong to single observations are summed out. The result is ArviZ's
        `ELPDData`, ready for `arviz_stats.compare`.
        """
        parts = self._fitted_model("loo").likelihoods(site)
        return loo.psis_loo(self, parts, tree.observations(self.outline, parts))

    def to_arviz(
        self,
        *,
        log_likelihood: bool = False,
        predictions: Prediction | bool = False,
        prior: Mapping[str, np.ndarray] | None = None,
    ) -> "xr.DataTree":
        """An ArviZ `DataTree` with the posterior, the sample statistics and the observed data.

        Args:
            log_likelihood: whether to add the pointwise log likelihood that `loo` uses.
            predictions: a result of `predict`, or True for one on the fitted data.
            prior: a result of `Model.simulate`.
        """
        parts = self._fitted_model("log_likelihood").likelihoods() if log_likelihood else []
        size = 8 * int(np.prod(self.shape)) * sum(part.log_densities.size for part in parts)
        check_room(size, "The pointwise log likelihood", "`loo` works without storing it.")
        logs = [(part, loo.whole(self, part)) for part in parts]
        prediction = self.predict() if predictions is True else predictions or None
        return tree.to_tree(self, logs, prediction, prior or {})

    def plot(self, sites: Sites = None, *, rows: int = 12, **options: Any) -> Any:
        """Each chain's density and trace, in a row for each element. Needs the `plot` extra.

        `sites` may also name single elements, as `summary` does. Of more than `rows` elements, an
        even sample is shown. `options` go to `arviz_plots.plot_trace_dist`, whose result this is:
        call its `show()` or `savefig(path)`.
        """
        wanted, diverging = (
            as_names(self if sites is None else sites),
            self.sample_stats.get("diverging"),
        )
        return plot_draws(self, wanted, check_count("rows", rows), diverging, options)

    def save(self, path: PathLike) -> None:
        """Write the fit to one file, for `ppl.load`. It holds the observations, and no code."""
        files.save(self, path)

    def _fitted_model(self, purpose: str) -> Any:
        if self.model is None:
            raise ModelError(f"`{purpose}` needs the model. Pass it: `ppl.load(path, model)`.")
        return self.model

    def _site_shape(self, site: str) -> Shape:
        return super()._site_shape(site) if site in self else self.moments[site].mean.shape

    def __repr__(self) -> str:
        return f"<Fit of {quoted([*self, *self.moments])}: {display.headline(self)}>"

    def _repr_html_(self) -> str:
        return display.as_html(self)
