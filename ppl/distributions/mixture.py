"""Finite mixtures, with the choice of component summed out."""

import copy
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape, is_traced
from ppl.distributions import supports
from ppl.distributions.base import (
    Distribution,
    all_of,
    parameter,
    require_axis,
    restrict,
)
from ppl.distributions.categorical import Categorical
from ppl.distributions.special import log_sum, safe_log
from ppl.distributions.supports import Support
from ppl.distributions.tails import Tails
from ppl.distributions.wrapper import Wrapper, guarded_log_prob


class Mixture(Wrapper):
    """One of `components`, a distribution whose last batch axis runs over them, by `weights`."""

    role = "components"
    own_domains: ClassVar = {"weights": supports.simplex}
    rugged = True

    def __init__(self, weights: Array, components: Distribution) -> None:
        super().__init__(components)
        self.weights, self.components = parameter(weights), components
        require_axis("weights", self.weights, "the components")
        self.event_ndim = components.event_ndim
        self._axis = -1 - self.event_ndim
        split = max(len(components.shape) - self.event_ndim, 0)
        self._batch, self._event = components.shape[:split], components.shape[split:]
        self.event_shape = getattr(components, "event_shape", self._event)
        if self._batch[-1:] != self.weights.shape[-1:]:
            raise ValueError(
                f"Mixture has {self.weights.shape[-1]} weights, so the last batch axis of its "
                f"components must have that size, but their batch shape is {self._batch}."
            )

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(self.weights.shape, self._batch)[:-1] + self._event

    @property
    def support(self) -> Support:
        """A set that holds the support of every component."""
        each = self.components.support
        if not any(np.ndim(bound) for bound in jax.tree.leaves(each)):
            return each
        if isinstance(each, supports.Tallies):
            shared = each.total.shape[-1] == 1
            return supports.Tallies(each.total[..., 0]) if shared else supports.counts
        ordered = isinstance(each, supports.Increasing)
        low, high = (each.low, each.high) if isinstance(each, supports.Increasing) else each.bounds
        low = low.min(self._axis) if np.ndim(low) > self.event_ndim else low
        high = high.max(self._axis) if np.ndim(high) > self.event_ndim else high
        return (
            supports.Increasing(low, high)
            if ordered
            else supports.between(low, high, each.discrete)
        )

    def valid(self) -> Array:
        each = self.components.valid()
        return all_of([each.all(-1) if np.ndim(each) else each, self._own_valid()])

    def density(self, x: Array) -> Array:
        logs = guarded_log_prob(_held_at_edges(self.components), jnp.expand_dims(x, self._axis))
        # An invalid component has density 0, which the others would hide.
        return restrict(self._mix(logs), self.valid())

    @property
    def has_tails(self) -> bool:
        return self.components.has_tails

    def tails(self, x: Array) -> Tails:
        lower, upper = _held_at_edges(self.components).log_tails(x[..., None])
        return self._mix(lower), self._mix(upper)

    def draw(self, key: Array, shape: Shape) -> Array:
        choice_key, value_key = jax.random.split(key)
        batch, event = shape[: len(shape) - self.event_ndim], shape[len(shape) - self.event_ndim :]
        chosen = Categorical(self.weights).draw(choice_key, batch)
        values = self.components.draw(value_key, (*batch, self.weights.shape[-1], *event))
        chosen = chosen.reshape(batch + (1,) * -self._axis)
        return jnp.take_along_axis(values, chosen, self._axis).squeeze(self._axis)

    def moments(self) -> tuple[Array, Array]:
        weights = self.weights.reshape(self.weights.shape + (1,) * self.event_ndim)
        means, variances = (jnp.where(weights > 0, m, 0.0) for m in self.components.moments())
        mean = jnp.sum(weights * means, self._axis, keepdims=True)
        spread = jnp.where(jnp.isinf(mean), jnp.inf, weights * (variances + (means - mean) ** 2))
        return mean.squeeze(self._axis), jnp.sum(spread, self._axis)

    def _mix(self, logs: Array) -> Array:
        # The selection drops the NaN slope of an impossible component.
        return log_sum(safe_log(self.weights) + jnp.where(logs == -jnp.inf, -jnp.inf, logs))


def _held_at_edges(components: Distribution) -> Distribution:
    """A copy with no gradient through a rate of 0, or through a probability of 0 or 1.

    Such a component makes some values impossible, and the infinite slope of its log density
    there would spoil the mixture's, which is finite.
    """
    held = copy.copy(components)
    for name, value in components.parameters.items():
        domain = components.domains[name]
        closed = (supports.nonnegative, supports.unit_interval, supports.simplex)
        if is_traced(value) and any(domain is each for each in closed):
            edge = (value == 0) | ((value == 1) & (domain is supports.unit_interval))
            pinned = jnp.where(edge, jax.lax.stop_gradient(value), value)
            vars(held).update({k: pinned for k, v in vars(components).items() if v is value})
    return held
