"""Drawing every site from the prior."""

from collections.abc import Collection

from ppl.errors import ModelError
from ppl.model.dataset import Dataset
from ppl.model.forward import Forward, Recipe


def prior_recipe(dataset: Dataset, given: Collection[str]) -> Recipe:
    """How to draw every site that is not `given`, or a `ModelError` if that cannot be exact."""
    steps = Forward(dataset, given).trace()
    for step in steps.values():
        if step.kind == "factor":
            raise ModelError(
                f"`{step.name}` is a factor, so the model cannot be simulated exactly.{step.source}"
            )
    return Recipe(steps, steps, " Fix it with `given`.")
