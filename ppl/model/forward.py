"""A model run forwards: each site is drawn given those before it, or is given."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape, Values
from ppl.distributions.base import Distribution
from ppl.errors import ModelError
from ppl.keys import as_key
from ppl.model import checks, graph
from ppl.model.dataset import Dataset
from ppl.model.graph import Point, Var
from ppl.model.masking import holes
from ppl.model.primitives import Run
from ppl.model.slips import explained
from ppl.model.source import Source
from ppl.model.target import KEY

GIVEN = "<given> "
"""Put before a site's name, it names the input that holds the site's given value."""
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Step:
    """One statement. Its arrays read earlier sites by name, `KEY`, and `GIVEN` values."""

    name: str = field(metadata=_STATIC)
    kind: str = field(metadata=_STATIC)
    """One of "latent", "observed", "deterministic" and "factor"."""
    dims: tuple[str, ...] = field(metadata=_STATIC)
    source: Source = field(metadata=_STATIC)
    family: str = field(default="", metadata=_STATIC)
    result: Any = None
    """The site's value, unless it would have to be drawn and cannot be."""
    log_densities: Any = None
    valid: Any = None
    """Whether the parameters of each event that is drawn are in their domains."""
    obs: Any = None


class Forward(Run):
    """Notes a `Step` for each statement. The sites in `given` are inputs; the rest are drawn."""

    failure = "The model cannot be run forwards"

    def __init__(self, dataset: Dataset, given: Collection[str] = ()) -> None:
        super().__init__(dataset)
        self.given = given
        self._steps: list[Step] = []

    def trace(self) -> dict[str, Step]:
        """The steps, with a var for each array."""

        def run() -> list[Step]:
            self._key = as_key(graph.latent(KEY, (2,), "u4"))
            self.call()
            return self._steps

        with explained(self.failure, self.dataset.advice), np.errstate(all="ignore"):
            steps, self.nodes = graph.trace(run)
        return {step.name: step for step in steps}

    def check_indices(self) -> None:
        """After `trace`: refuse indices that JAX would clamp or wrap around."""
        checks.check_indices(self.nodes, self.dataset)
        plain = [node for node in self.nodes if not any(KEY in var.reads for var in node.inputs)]
        inputs = {var.site: var for node in self.nodes for var in node.inputs if var.site}
        checks.check_control_flow(plain, inputs)

    def sample(self, distribution: Distribution, shape: Shape, obs: Array | None) -> Array:
        dtype = int if distribution.support.discrete else float
        value = graph.latent(self.name, shape, dtype)
        result, drawn = self.obtain(distribution, shape, dtype, obs is not None)
        self._note(
            "latent" if obs is None else "observed",
            family=type(distribution).__name__,
            result=None if result is None else jnp.asarray(result).astype(dtype),
            log_densities=jnp.asarray(distribution.log_prob(value.astype(float))),
            valid=jnp.asarray(distribution.valid()) if drawn else None,
            obs=None if obs is None else jnp.asarray(obs),
        )
        return value

    def obtain(
        self, distribution: Distribution, shape: Shape, dtype: type, observed: bool
    ) -> tuple[Array, bool]:
        """The site's value, and whether any of it is drawn."""
        if self.name in self.given:
            return graph.latent(GIVEN + self.name, shape, dtype), False
        return distribution.draw(self.key, shape) if distribution.drawable else None, True

    @property
    def key(self) -> Array:
        return jax.random.fold_in(self._key, len(self._steps))

    def deterministic(self, value: Array) -> None:
        self._note("deterministic", result=value)

    def factor(self, log_weight: Array) -> None:
        self._note("factor", log_densities=log_weight)

    def _note(self, kind: str, **arrays: Any) -> None:
        self._steps.append(Step(self.name, kind, self.dims, self.source, **arrays))


class Recipe:
    """The steps that some sites need, as a pure function of a key and the given values."""

    def __init__(self, steps: Mapping[str, Step], wanted: Iterable[str], remedy: str = "") -> None:
        """`remedy` ends the message about a site that cannot be drawn."""
        self.wanted, self.steps = list(wanted), list[Step]()
        reads = set(self.wanted)
        for step in reversed(list(steps.values())):
            if step.name not in reads:
                continue
            if step.result is None:
                raise ModelError(
                    f"`{step.name}` is {step.family}, which cannot be drawn from.{remedy}"
                    f"{step.source}"
                )
            self.steps.insert(0, step)
            reads |= step.result.reads | (step.log_densities.reads if step.valid else set())
        self.given = [name for name in steps if GIVEN + name in reads]

    @cached_property
    def results(self) -> list[Var]:
        return [step.result for step in self.steps]

    def evaluate(self, words: Array, given: Values, mark_undefined: bool = False) -> Point:
        """One joint draw. The point's `values` hold the sites."""
        point = Point({KEY: words} | {GIVEN + name: given[name] for name in self.given})
        for step in self.steps:
            point.values[step.name] = point[step.result]
            if mark_undefined and step.valid:
                point.values[step.name] = _nan_if_undefined(step, point)
        return point


def _nan_if_undefined(step: Step, point: Point) -> Array:
    """Given a bad parameter, a sampler may well return a number, and a discrete one must."""
    value, defined = point.values[step.name], point[step.valid]
    if holes([step.result]):
        defined &= point[step.log_densities] > -jnp.inf
    elif not step.valid.reads and np.all(defined):
        return value
    defined = jnp.broadcast_to(defined, step.log_densities.shape)
    return jnp.where(defined.T, value.T, jnp.nan).T
