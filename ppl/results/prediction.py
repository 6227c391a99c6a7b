"""Posterior predictive draws."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from ppl import hardware
from ppl.arrays import Array, Values
from ppl.errors import ModelError, check_count, plural, quoted
from ppl.keys import key_data
from ppl.model.batches import Batched, batch_size
from ppl.model.forward import Recipe, Step
from ppl.model.outline import Outline
from ppl.results.draws import Draws, Sites
from ppl.results.summary import Table

if TYPE_CHECKING:
    import pandas as pd

STREAM = 1  # Joined to the seed, so that a fit with the same seed shares no random numbers.
MEMORY_SHARE = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Draws):
    """What `Fit.predict` returns: `prediction["y"]` is an array `(chains, draws, ...)`."""

    draws: dict[str, np.ndarray]
    outline: Outline
    on_new_data: bool

    def summary(self, sites: Sites = None, prob: float = 0.9) -> "pd.DataFrame":
        """A row for each element: mean, sd and central `prob` interval."""
        table = Table(prob, diagnostics=False)
        for name in self._chosen(sites, list(self)):
            table.add(self.row_names(name), self.elements(name))
        return table.frame()

    def __repr__(self) -> str:
        chains, draws = self.shape
        return (
            f"<Prediction of {quoted(self)}: {plural(chains, 'chain')} of {plural(draws, 'draw')}>"
        )


def stored(fit: Draws, names: Collection[str], purpose: str, rows: Array = slice(None)) -> Values:
    """These sites' draws with the chains end to end, or an error if some were not kept."""
    if lost := [name for name in names if name not in fit]:
        raise ModelError(
            f"{purpose} needs the draws of {quoted(lost)}. Fit again with them in `keep`."
        )
    chosen = {name: fit.draws[name][:, rows] for name in names}
    return {name: x.reshape(len(x) * x.shape[1], *x.shape[2:]) for name, x in chosen.items()}


def check_room(size: int, what: str, remedy: str) -> None:
    if size > MEMORY_SHARE * hardware.memory():
        raise ModelError(
            f"{what} would take {hardware.gigabytes(size)}, and this machine has "
            f"{hardware.gigabytes(hardware.memory())} of memory. {remedy}"
        )


def draw_predictions(fit: Draws, recipe: Recipe, draws: int | None, seed: int | None) -> Values:
    """The recipe's sites, once for each of `draws` evenly spaced draws in every chain."""
    chains, length = fit.shape
    draws = length if draws is None else check_count("draws", draws)
    if draws > length:
        raise ValueError(f"`draws` is for each chain, so it can be at most {length:,}.")
    rows = slice(None) if draws == length else np.arange(draws) * length // draws
    given, count = stored(fit, recipe.given, "This prediction", rows), chains * draws
    size = sum(step.result.size for step in recipe.steps if step.name in recipe.wanted)
    check_room(8 * size * count, "The predictions", "Ask for fewer `draws`, `sites` or rows.")
    rng = np.random.default_rng(None if seed is None else [check_count("seed", seed, 0), STREAM])

    def once(inputs: tuple[Array, Values]) -> tuple[Values, Values]:
        values = recipe.evaluate(*inputs, mark_undefined=True).values
        faults = {step.name: jnp.isnan(values[step.name]).any() for step in drawn}
        return {name: values[name] for name in recipe.wanted}, faults

    drawn = [step for step in recipe.steps if step.valid]
    values, faults = Batched(once, batch_size(recipe.results))(count, (key_data(rng, count), given))
    if spoilt := [step for step in drawn if faults[step.name].any()]:
        _report(spoilt, recipe)
    for step in drawn:
        if step.name in values and step not in spoilt:
            values[step.name] = values[step.name].astype(step.result.dtype, copy=False)
    return {n: values[n].reshape(chains, draws, *values[n].shape[1:]) for n in recipe.wanted}


def _report(spoilt: Sequence[Step], recipe: Recipe) -> None:
    first = spoilt[0]  # The others may only have inherited it.
    message = (
        f"Some predictions of `{first.name}` are undefined, because a covariate is missing there, "
        f"or a parameter of its {first.family} is out of range."
    )
    counts = {step.name for step in spoilt if step.result.dtype.kind == "i"}
    if any(result.reads & counts for result in recipe.results):  # An integer cannot pass on a NaN.
        raise ModelError(f"{message}{first.source}")
    warnings.warn(f"{message} They are NaN.{first.source}", stacklevel=4)
