"""Paths of a Markov chain on finitely many states."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Shape
from ppl.distributions import supports
from ppl.distributions.base import OpenEnded, all_of, parameter, require_axis, restrict
from ppl.distributions.categorical import Categorical, locate
from ppl.distributions.special import pick
from ppl.distributions.supports import Support


class MarkovChain(OpenEnded):
    """A path of states, numbered from 0. `transition[i, j]` is the chance of going from i to j."""

    domains: ClassVar = {"initial": supports.simplex, "transition": supports.simplex}

    def __init__(self, initial: Array, transition: Array, num_steps: int | None = None) -> None:
        self.initial, self.transition = parameter(initial), parameter(transition)
        self.event_shape = None if num_steps is None else (int(num_steps),)
        require_axis("initial", self.initial, "the states")
        self.states = self.initial.shape[-1]
        if self.transition.shape[-2:] != (self.states, self.states):
            raise ValueError(
                f"`initial` has {self.states} states, so `transition` must end in two axes of that "
                f"size, but it has shape {self.transition.shape}."
            )

    @property
    def batch_shape(self) -> Shape:
        return np.broadcast_shapes(self.initial.shape[:-1], self.transition.shape[:-2])

    @property
    def support(self) -> Support:
        return supports.Integers(0.0, self.states - 1.0)

    def valid(self) -> Array:
        contains = supports.simplex.contains
        return all_of([contains(self.initial), contains(self.transition).all(-1)])

    def density(self, x: Array) -> Array:
        path = x.astype(int)
        pairs = self.transition.reshape(*self.transition.shape[:-2], 1, self.states**2)
        steps = jnp.log(pick(pairs, self.states * path[..., :-1] + path[..., 1:]))
        first = restrict(jnp.log(pick(self.initial, path[..., 0])), self.valid())
        return first + jnp.sum(steps, -1)

    def draw(self, key: Array, shape: Shape) -> Array:
        # The rows of every table in the batch, end to end.
        rows = jnp.cumsum(self.transition, -1).reshape(-1, self.states)
        starts = np.arange(0, len(rows), self.states).reshape(self.transition.shape[:-2])

        def step(cumulative: Array, share: Array) -> tuple[Array, Array]:
            state = locate(cumulative, share)
            return rows[starts + state], state

        first = jnp.broadcast_to(jnp.cumsum(self.initial, -1), (*shape[:-1], self.states))
        shares = jax.random.uniform(key, (shape[-1], *shape[:-1]))
        return jnp.moveaxis(jax.lax.scan(step, first, shares)[1], 0, -1)

    def draw_after(self, key: Array, shape: Shape, start: Array) -> Array:
        onward = MarkovChain(jax.nn.one_hot(start[..., -1], self.states), self.transition)
        later = onward.draw(key, (*shape[:-1], shape[-1] - start.shape[-1] + 1))
        return jnp.concatenate([start, later[..., 1:]], -1)

    def moments(self) -> tuple[Array, Array]:
        def step(chances: Array, _: None) -> tuple[Array, Array]:
            return jnp.einsum("...i,...ij->...j", chances, self.transition), chances

        first = jnp.broadcast_to(self.initial, (*self.batch_shape, self.states))
        marginals = jax.lax.scan(step, first, length=self._known_event_shape()[0])[1]
        return Categorical(jnp.moveaxis(marginals, 0, -2)).moments()
