"""The model on new data, with its latents taken from a fit wherever the fit has them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.arrays import same_numbers
from ppl.errors import ModelError, check_names, quoted
from ppl.model import graph
from ppl.model.dataset import Dataset
from ppl.model.forward import Recipe, Step
from ppl.model.new_data import OnNewData
from ppl.model.outline import Outline
from ppl.model.statistics import check_statistics
from ppl.model.tracing import Traced


class Predictive:
    """How to compute `sites` (by default the observed and deterministic ones) from one draw."""

    def __init__(
        self,
        dataset: Dataset,
        traced: Traced,
        data: Mapping[str, Any],
        coords: Mapping[str, Any] | None,
        sites: Collection[str] | None,
        resample: Collection[str],
    ) -> None:
        self._fitted, self._traced, self._resample = dataset, traced, resample
        observed = traced.outline.observed.values()
        outcomes = [
            k for k, x in dataset.arrays().items() if any(same_numbers(x, y) for y in observed)
        ]
        self._dataset = dataset.replace(data, coords, new_groups=True, discarded=outcomes)
        self._passed = [self._dataset.arguments[name] for name in data]
        run, steps = self._run(self._dataset)
        valued = [name for name, step in steps.items() if step.kind != "factor"]
        check_names([*(sites or ()), *resample], valued, "The model has no site")
        self._sites = [n for n in valued if steps[n].kind != "latent"] if sites is None else sites
        if not self._sites:
            raise ModelError("There is no observed or deterministic site to predict; name `sites`.")
        self.recipe = self._recipe(steps)
        run.check_indices()
        self._check_factors(steps)
        if data:
            check_statistics(
                run,
                self.recipe,
                lambda: self._run(dataset)[0],
                lambda values: self._recipe(self._run(self._dataset, values)[1]),
            )
        dims = {name: step.dims for name, step in steps.items() if step.dims}
        kept = {k: v for k, v in self._dataset.coords.items() if k not in run.outgrown}
        self.outline = Outline(dims, kept)

    def _run(
        self, dataset: Dataset, replay: list[Any] | None = None
    ) -> tuple[OnNewData, dict[str, Step]]:
        run = OnNewData(dataset, self._fitted, self._traced.statements, self._resample, replay)
        return run, run.trace()

    def _recipe(self, steps: dict[str, Step]) -> Recipe:
        held = {name: self._held(step) for name, step in steps.items() if self._holds(step, steps)}
        return Recipe(steps | held, self._sites)

    def _holds(self, step: Step, steps: Mapping[str, Step]) -> bool:
        """Whether it is a covariate that has a model, and for which values have been passed."""
        if step.obs is None or step.obs.reads or step.name in self._resample:
            return False
        others = [s for s in steps.values() if s is not step and s.family]
        if not any(step.name in other.log_densities.reads for other in others):
            return False
        passed = any(same_numbers(step.obs.value, x) for x in self._passed)
        return passed or not same_numbers(
            step.obs.value, self._traced.outline.observed.get(step.name)
        )

    def _held(self, step: Step) -> Step:
        values, missing = step.obs.value, np.isnan(step.obs.value)
        shape = step.result.shape if step.result else values.shape
        if shape != values.shape:
            fault = f"has shape {shape}, but its new observations have shape {values.shape}"
            raise ModelError(f"`{step.name}` {fault}.{step.source}")
        events = missing.reshape(*step.log_densities.shape, -1)
        if np.any(events.any(-1) != events.all(-1)):
            raise ModelError(
                f"`{step.name}` has a partly missing value, which cannot be drawn. Mark the whole "
                f"of it as missing.{step.source}"
            )
        dtype = step.result.dtype if step.result else float
        if np.any(values[~missing].astype(dtype) != values[~missing]):
            raise ModelError(f"Each value of `{step.name}` must be a whole number.{step.source}")
        known = graph.constant(np.where(missing, 0, values), dtype)
        if not missing.any():
            return replace(step, result=known, valid=None)
        filled = step.result and graph.extend(
            lambda new, old: jnp.where(missing, new, old), step.result, known
        )
        return replace(step, result=filled)

    def _check_factors(self, steps: Mapping[str, Step]) -> None:
        drawn = {step.name for step in self.recipe.steps if step.valid}
        for step in steps.values():
            if step.kind == "factor" and (weighted := sorted(step.log_densities.reads & drawn)):
                raise ModelError(
                    f"{quoted(weighted)} cannot be drawn afresh, because the factor `{step.name}` "
                    f"changes its distribution.{step.source}"
                )
