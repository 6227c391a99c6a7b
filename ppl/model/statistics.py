"""Refusing `x - x.mean()` on new data: the fitted coefficients belong to the fitted centre."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ppl.arrays import same_numbers
from ppl.errors import ModelError
from ppl.model import graph
from ppl.model.forward import Recipe
from ppl.model.graph import Node, Var
from ppl.model.new_data import OnNewData
from ppl.model.source import Source


def check_statistics(
    run: OnNewData,
    recipe: Recipe,
    on_fitted: Callable[[], OnNewData],
    replayed: Callable[[list[Any]], Recipe],
) -> None:
    """Refuse a recipe that depends on a statistic which the new data have changed.

    `on_fitted()` traces the model on the fitted data, and `replayed(values)` makes the recipe with
    other values for the statistics that NumPy took.
    """
    means = list(_means(run.nodes))
    if not (run.statistics or means):
        return
    before = on_fitted()
    for k, (old, new) in enumerate(zip(before.statistics, run.statistics, strict=False)):
        if not same_numbers(old.value, new.value):
            values = [statistic.value for statistic in run.statistics]
            try:
                other = replayed([*values[:k], old.value, *values[k + 1 :]])
            except ModelError:
                continue  # It sets a shape, so the new data need their own.
            if _differ_in_numbers(recipe, other):
                raise _refusal(new.name, new.source)
    used = _origins(_constants(recipe), run.nodes)
    for old_mean, mean in zip(_means(before.nodes), means, strict=False):
        if mean in used and not same_numbers(old_mean.outputs[0].value, mean.outputs[0].value):
            raise _refusal("mean", mean.source)


def _refusal(name: str, source: Source) -> ModelError:
    return ModelError(
        f"The model takes the `{name}` of its data, which is not the same for the new data as in "
        "the fit, and the predictions depend on it. Compute it outside the model and pass it as an "
        f"argument.{source}"
    )


def _differ_in_numbers(recipe: Recipe, other: Recipe) -> bool:
    if [var.shape for var in recipe.results] != [var.shape for var in other.results]:
        return False
    pairs = zip(_constants(recipe), _constants(other), strict=False)
    return not all(same_numbers(ours.value, theirs.value) for ours, theirs in pairs)


def _constants(recipe: Recipe) -> list[Var]:
    inputs = [var for node in graph.ancestors(recipe.results) for var in node.inputs]
    return [var for var in (*inputs, *recipe.results) if isinstance(var.value, np.ndarray)]


def _means(nodes: Sequence[Node]) -> Iterator[Node]:
    """Where `jax.numpy` divides a sum over rows of data by their number, as `std` does too."""
    counts: dict[Var, int] = {}
    for node in nodes:
        if not node.inputs or node.outputs[0].reads:
            continue
        first, axes = node.inputs[0], node.params.get("axes", ())
        if node.name == "reduce_sum" and 0 in axes:
            counts[node.outputs[0]] = math.prod(first.shape[axis] for axis in axes)
        elif first in counts and node.name == "broadcast_in_dim":
            counts[node.outputs[0]] = counts[first]
        elif (
            first in counts and node.name == "div" and np.all(node.inputs[1].value == counts[first])
        ):
            yield node


def _origins(constants: Sequence[Var], nodes: Sequence[Node]) -> set[Node]:
    """The nodes that were folded into these constants."""
    needed, found = set(constants), set()
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            found.add(node)
            needed.update(node.inputs)
    return found
