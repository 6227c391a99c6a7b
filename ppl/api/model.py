"""A model function bound to its data."""

import copy
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl.analysis.holes import without_unread_nan
from ppl.analysis.tables import with_late_look_ups
from ppl.api.likelihood import likelihood
from ppl.arrays import Array, Values, is_traced, to_host
from ppl.distributions import Distribution
from ppl.errors import ModelError, as_names, check_count, check_names, quoted
from ppl.hardware import caching_everything, exact_products
from ppl.inference.conditionals import derive
from ppl.keys import key_data
from ppl.model.bare_density import as_model_function, start_values
from ppl.model.batches import Batched, batch_size
from ppl.model.dataset import Dataset
from ppl.model.graph import Point
from ppl.model.program import Reusable
from ppl.model.simulation import prior_recipe
from ppl.model.target import Target, conform
from ppl.model.tracing import Traced, trace_model
from ppl.results.draws import Sites
from ppl.results.loo import Likelihood
from ppl.results.prediction import check_room


class Model:
    """A model function and its data, traced and checked.

    `coords` maps a dimension to its labels. `index` maps a data argument that holds labels to a
    dimension: the function then gets integer codes. Raises `ModelError` for a bad model or data.
    """

    def __init__(
        self,
        fn: Callable[..., Any],
        /,
        *args: Any,
        coords: Mapping[str, Any] | None = None,
        index: Mapping[str, str] | None = None,
        **data: Any,
    ) -> None:
        self._start: Values = {}
        self._load(Dataset(fn, args, data, coords or {}, index or {}))

    @classmethod
    def from_log_density(cls, fn: Callable[[Values], Array], init: Values) -> "Model":
        """A model from `fn(values)`, a log density up to a constant, `-inf` outside its support.

        `init` fixes the sites' names, shapes and start. A site that starts at integers is discrete.
        """
        model = cls.__new__(cls)
        model._start = start_values(init)
        model._load(Dataset(as_model_function(fn, model._start), (), {}, {}, {}))
        return model

    def _load(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._traces: dict[bool, Traced] = {}
        self._log_joint = Reusable(lambda values: self.target.log_density(values))
        with jax.enable_x64(True):
            self._traces[True] = self._trace()

    def _trace(self) -> Traced:
        with exact_products(), caching_everything():
            traced = trace_model(self.dataset, self._start)
        return replace(traced, target=with_late_look_ups(without_unread_nan(traced.target)))

    @property
    def traced(self) -> Traced:
        """The model in the precision now in force."""
        x64 = bool(jax.config.jax_enable_x64)
        if x64 not in self._traces:
            self._traces[x64] = self._trace()
        return self._traces[x64]

    @property
    def target(self) -> Target:
        """The log joint as terms over the latents, which is what kernels are bound to."""
        return self.traced.target

    def with_data(self, *, coords: Mapping[str, Any] | None = None, **data: Any) -> "Model":
        """The same model with some data, or some dimensions' labels, replaced.

        Labels keep their codes. New ones follow them, unless `coords` has listed the dimension.
        """
        other = copy.copy(self)
        other._load(self.dataset.replace(data, coords))
        return other

    def log_joint(self, values: Values) -> Array:
        """The log joint at values of all the latents, or `-inf` outside their support.

        It works under `jit`, `vmap` and `grad`, in their precision, and is otherwise in float64.
        """
        with _precision_for(values):
            evaluate = self.target.log_density if is_traced(values) else self._log_joint
            return to_host(evaluate(self._latents(values)))

    def conditional(self, name: str, values: Values) -> Distribution:
        """A site's distribution given the others, or a `NotConjugateError` that says why not."""
        with _precision_for(values):
            conditional = derive(self.target, [name])
            needed = self.target.touching([name]).reads
            others = {key: value for key, value in values.items() if key != name}
            return conditional.distribution(name, Point(self._latents(others, needed - {name})))

    def simulate(
        self, draws: int, *, given: Values | None = None, seed: int | None = None
    ) -> dict[str, np.ndarray]:
        """Draws of every site from the prior, observed ones too, each of shape `(draws, ...)`."""
        count = check_count("draws", draws)
        with jax.enable_x64(True):
            fixed = conform(given or {}, self.traced.drawn)
            recipe = prior_recipe(self.dataset, fixed)
            size = 8 * count * sum(var.size for var in recipe.results)
            check_room(size, "The simulation", "Ask for fewer draws.")

            def once(words: Array) -> list[Array]:
                values = recipe.evaluate(words, fixed).values
                return [values[name] for name in recipe.wanted]

            keys = key_data(np.random.default_rng(seed), count)
            drawn = Batched(once, batch_size(recipe.results))(count, keys)
            return dict(zip(recipe.wanted, drawn, strict=True))

    def likelihoods(self, sites: Sites = None) -> list[Likelihood]:
        """The pointwise log likelihood of these observed sites, or of all, as `Fit.loo` uses it."""
        with jax.enable_x64(True):
            observed = list(self.traced.likelihoods)
            names = list(dict.fromkeys(observed if sites is None else as_names(sites)))
            check_names(names, observed, "The model has no observed site")
            return [likelihood(self.traced, name) for name in names]

    def _latents(self, values: Values, needed: frozenset[str] | None = None) -> Values:
        traced = self.traced
        # A draw from `simulate` or a fit also holds sites that are not latent.
        others = set(traced.names) - traced.target.sites.keys()
        latents = traced.target.conform({k: v for k, v in values.items() if k not in others})
        wanted = traced.target.sites if needed is None else sorted(needed)
        if missing := [name for name in wanted if name not in latents]:
            raise ModelError(f"No value is given for {quoted(missing)}.")
        return latents

    def __repr__(self) -> str:
        return f"<Model with latents {quoted(self._traces[True].target.sites)}>"


def _precision_for(values: Values) -> AbstractContextManager[Any]:
    return nullcontext() if is_traced(values) else jax.enable_x64(True)
