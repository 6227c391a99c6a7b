"""One run of a model function, which notes each statement with the traced arrays behind it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape, Values, is_traced
from ppl.distributions.base import Distribution, Gaussian, is_gaussian, restrict
from ppl.distributions.supports import Support, real
from ppl.keys import as_key
from ppl.model import graph
from ppl.model.dataset import Dataset
from ppl.model.gaps import Gaps
from ppl.model.primitives import Run
from ppl.model.source import Source
from ppl.model.target import KEY, Law


@dataclass(frozen=True)
class Statement:
    name: str
    dims: tuple[str, ...]
    source: Source
    family: str
    domains: dict[str, Support] = field(default_factory=dict)
    rugged: bool = True
    observed: bool = False
    atoms: bool = False
    gaps: Gaps | None = None
    shape: Shape = ()
    own_shape: Shape = ()
    """The distribution's, before it is broadcast."""
    events: Shape = ()
    """The leading axes of `shape`, along which there is a density for each event."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Arrays:
    """What a statement has of these. Tracing turns each array into a var."""

    value: Any = None
    """A latent, the missing part of an observed site, or a deterministic."""
    support: Any = None  # Of `value`.
    law: Any = None
    whole_support: Any = None  # Of the law's value.
    log_densities: Any = None  # One for each event.
    normalisers: Any = None  # Likewise, for a Gaussian family,
    residual: Any = None  # with its standardised value.
    draw: Any = None
    """A draw of `value` given the parameters, from the random words that `KEY` names."""


class Recorder(Run):
    def __init__(self, dataset: Dataset, known: Values, simulated: Collection[str]) -> None:
        """`known` has the values of observations that the function computes with `jax.numpy`.

        Draws are traced for the `simulated` sites, besides discrete ones and missing values.
        """
        super().__init__(dataset)
        self.statements: list[Statement] = []
        self._arrays: list[Arrays] = []
        self._known, self._simulated = known, simulated

    def __call__(self) -> list[Arrays]:
        self.call()
        return self._arrays

    def sample(self, distribution: Distribution, shape: Shape, obs: Array | None) -> Array:
        whole = support = distribution.support
        kind, obs, gaps = int if support.discrete else float, self._known.get(self.name, obs), None
        if obs is None:
            result = unknown = graph.latent(self.name, shape, kind)
        elif not is_traced(obs) and np.isnan(obs).any():
            gaps = Gaps.find(self.name, np.asarray(obs), support, self.source)
            unknown, support = graph.latent(self.name, gaps.shape, kind), gaps.narrow(support)
            result = gaps.fill(unknown)
        else:
            result, unknown = obs, None
        # As floats, a large count cannot wrap around in 32 bits.
        value = jnp.asarray(result.astype(float))
        densities = jnp.asarray(distribution.log_prob(value))
        if densities.shape != shape[: densities.ndim]:
            raise self.error(f"has shape {shape}, but its density has shape {densities.shape}")
        if type(distribution).log_prob is not Distribution.log_prob and whole != real:
            inside = jnp.asarray(whole.contains(value))
            densities = restrict(densities, inside.all(tuple(range(densities.ndim, inside.ndim))))
        residual = normalisers = draw = None
        if isinstance(distribution, Gaussian) and is_gaussian(distribution):
            residual = distribution.standardise(value)
            normalisers = jnp.broadcast_to(distribution.log_normaliser(value), densities.shape)
        wanted = gaps or (obs is None and support.discrete) or self.name in self._simulated
        if wanted and distribution.drawable:
            key = as_key(graph.latent(KEY, (2,), "u4"))
            draw = distribution.draw(jax.random.fold_in(key, len(self.statements)), shape)
            draw = (gaps.select(draw) if gaps else draw).astype(kind)
        freedom = math.prod(whole.free_shape(shape)) // max(densities.size, 1)
        law = Law(type(distribution), freedom, distribution.parameters, value, residual)
        self._note(
            Arrays(unknown, support, law, whole, densities, normalisers, residual, draw),
            type(distribution).__name__,
            domains=distribution.domains,
            rugged=distribution.rugged,
            observed=obs is not None,
            atoms=distribution.has_atoms,
            gaps=gaps,
            shape=shape,
            own_shape=distribution.shape,
            events=densities.shape,
        )
        return result

    def deterministic(self, value: Array) -> None:
        self._note(Arrays(value), "deterministic")

    def factor(self, log_weight: Array) -> None:
        self._note(Arrays(log_densities=log_weight), "factor")

    def _note(self, arrays: Arrays, family: str, **details: Any) -> None:
        self.statements.append(Statement(self.name, self.dims, self.source, family, **details))
        self._arrays.append(arrays)
