"""A user's function from the state to a distribution for one site, on its natural scale."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.analysis.dependence import Dependence, unite
from ppl.arrays import Array, Values
from ppl.distributions import Distribution, supports
from ppl.errors import ModelError
from ppl.inference.reduction import block_coordinates
from ppl.inference.turns import ByColour, Turns, trace_at_position
from ppl.model import graph
from ppl.model.coordinates import Coordinates
from ppl.model.slips import explained
from ppl.model.target import Readable, Target

Rule = Callable[[Values], Distribution]


class Supplied:
    """Positions are the site's elements themselves, flattened."""

    def __init__(
        self, label: str, target: Target, name: str, rule: Rule, elementwise: bool, blind: bool
    ) -> None:
        """A `blind` rule does not see its own site, unless the update is `elementwise`."""
        self.label, self._rule, self._elementwise = label, rule, elementwise
        (self.site,), self._hidden = (
            target.select([name]),
            name if blind and not elementwise else None,
        )
        line = supports.integers if self.site.support.discrete else supports.real
        natural = replace(self.site, support=jax.tree.map(graph.constant, line))
        target = replace(target, sites=target.sites | {name: natural}, derived={})
        self._coordinates = (Coordinates if elementwise else block_coordinates)(target, [name])
        # Tracing now reports a bad rule before any chain starts.
        densities, position = trace_at_position(self._coordinates, self._own_density)
        self.turns = Turns(self._coordinates)
        if elementwise:
            # An element's distribution must not change while the others of its turn move.
            itself = sparse.eye_array(position.size, dtype=bool, format="csr")
            self.turns = ByColour(
                self._coordinates, [unite(Dependence(position)(densities), itself)]
            )

    def draw(self, key: Array, turn: Array, position: Array, values: Values) -> Array:
        key = jax.random.fold_in(key, turn) if self.turns.count > 1 else key
        return jnp.ravel(self.distribution(position, values).draw(key, self.site.shape)) * 1.0

    def log_density(self, to: Array, position: Array, values: Values) -> Array:
        densities = self.distribution(position, values).log_prob(to.reshape(self.site.shape))
        return jnp.ravel(densities) if self._elementwise else jnp.sum(densities)

    def distribution(self, position: Array, values: Values) -> Distribution:
        state = values | self._coordinates.unpack(position, values)[0]
        with explained(f"{self.label} fails"):
            result = self._rule(Readable({n: x for n, x in state.items() if n != self._hidden}))
        if fault := self._fault(result):
            raise ModelError(f"The distribution in {self.label} {fault}.")
        return result

    def _own_density(self, position: Array, values: Values) -> Array:
        return self.log_density(
            graph.latent("<candidate>", position.shape, float), position, values
        )

    def _fault(self, result: object) -> str | None:
        site = self.site
        if not isinstance(result, Distribution):
            return f"must be one of `ppl.distributions`, or a subclass, not {type(result).__name__}"
        if not result.drawable:
            return "cannot be drawn from"
        if result.has_atoms:
            return "must not put mass on single points. Use `Truncated` in place of `Censored`"
        if result.support.discrete != site.support.discrete:
            kind = "discrete" if site.support.discrete else "continuous"
            return f"must be {kind}, as `{site.name}` is"
        own, whole = result.shape, site.shape
        if len(own) > len(whole) or any(
            a not in (1, b) for a, b in zip(own[::-1], whole[::-1], strict=False)
        ):
            return f"has shape {own}, but `{site.name}` has shape {whole}"
        if self._elementwise and result.event_ndim:
            return "must be for single elements, as the update is `elementwise`"
        if np.prod(result.support.free_shape(whole)) != site.free_size:
            return f"must live on a set of the same dimension as `{site.name}` does"
        return None


def check_rule(name: str, rule: object) -> None:
    if not callable(rule):
        raise ModelError(
            f"`{name}` must be a function from the sites' values to a distribution, not {rule!r}."
        )
