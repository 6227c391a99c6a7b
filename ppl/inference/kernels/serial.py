"""The learnt proposals, taken one at a time between the moves of a normal or whitened block.

The block's share of the density comes with a factor, which is kept instead of being computed again.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Floats, Values
from ppl.inference.kernels.learnt import LearntProposals, normal_proposals
from ppl.inference.kernels.stride import Stride, best_rate
from ppl.inference.kernels.t_mixture import TMixture
from ppl.inference.transition import Compiler, Info, Update
from ppl.keys import as_normals
from ppl.model.coordinates import untrapped
from ppl.model.target import Term, add_terms


class _Tuning(NamedTuple):
    mixture: TMixture
    stride: Stride
    local: Array  # The share of the moves that are a random walk's.


class _Place(NamedTuple):
    position: Array
    values: Values
    log_density: Array  # Without the block's share.
    log_proposal: Array


class SerialProposals(Update):
    def __init__(self, learnt: LearntProposals, block: Term, tries: int) -> None:
        self.label, self._learnt, whole = learnt.label, learnt, learnt.coordinates
        self.coordinates = whole.without(block)
        self._tries = tries
        self.cost, self.warmup = learnt.cost, min(400 + 50 * whole.size, learnt.warmup)
        self.begin_at(np.zeros((1, whole.size)), np.eye(whole.size))

    def begin_at(self, centres: Floats, root: Floats) -> None:
        self._initial = _Tuning(*normal_proposals(centres, root), np.array(0.5))

    def initial_tuning(self) -> _Tuning:
        return self._initial

    def prepare(self, starts: list[Values], compiler: Compiler) -> tuple[list[Values], _Tuning]:
        if not self._learnt.isolated:
            return super().prepare(starts, compiler)
        starts, proposals = self._learnt.prepare(starts, compiler)
        self.doubt = self._learnt.doubt
        return starts, _Tuning(*proposals, np.array(0.2))

    def succeeded(self, info: Info) -> bool:
        return self._learnt.succeeded(info) if self._learnt.isolated else super().succeeded(info)

    def begin(self, key: Array, values: Values, tuning: _Tuning, steps: int) -> tuple[Any, Any]:
        """What `walk` carries through a run, and its noise for each step."""
        size, count = self.coordinates.size, steps * self._tries
        uniforms = jax.random.uniform(key, (size + tuning.mixture.freedom // 2 + 4, count))
        normals = as_normals(uniforms[:size])
        offers = tuning.mixture.draw(normals, uniforms[size:-2])
        noise = offers.T, normals.T, uniforms[-2] < tuning.local, jnp.log(uniforms[-1])
        place = self._place(self.coordinates.enter(key, values), values, tuning)
        by_step = jax.tree.map(lambda x: x.reshape(steps, self._tries, *x.shape[1:]), noise)
        return (place, (tuning,)), by_step

    def walk(
        self,
        noise: Any,
        before: Any,
        evaluate: Callable[[Values], Any],
        adapting: Array,
    ) -> tuple[Any, Any, Values, tuple[Info]]:
        """One step's tries, from what is carried and the block's state.

        `evaluate(values)` is such a state, with the block's `log_density`.
        """

        def attempt(carry: Any, noise: Any) -> tuple[Any, Info]:
            (here, state, tuning), (offer, normals, local, threshold) = carry, noise
            near = here.position + tuning.stride.scale.value * tuning.stride.shape(normals)
            there = self._place(jnp.where(local, near, offer), here.values, tuning)
            reached = evaluate(there.values)
            log_ratio = untrapped(add_terms([reached.log_density, there.log_density]))
            log_ratio -= state.log_density + here.log_density
            log_ratio += jnp.where(local, 0, here.log_proposal - there.log_proposal)
            accepted = threshold < log_ratio  # NaN rejects.
            here, state = jax.tree.map(
                lambda new, old: jnp.where(accepted, new, old), (there, reached), (here, state)
            )
            tuning = tuning._replace(stride=tuning.stride.adapt(log_ratio, adapting & local))
            return (here, state, tuning), Info(
                accepted, None, log_ratio != log_ratio, record=here[0]
            )

        (place, state, tuning), info = jax.lax.scan(
            attempt, (before[0][0], before[1], *before[0][1]), noise
        )
        moved = {site.name: place.values[site.name] for site in self.coordinates.sites}
        return (place, (tuning,)), state, moved, (info,)

    def tune(self, tunings: _Tuning, info: Info) -> _Tuning:
        xp, local = info.accepted.__array_namespace__(), tunings.local[0]
        # The walk's own rate is known, since it is tuned to it. The rest is the proposals'.
        rate = (info.accepted.mean() - local * best_rate(self.coordinates.size)) / (1 - local)
        return _Tuning(*self._learnt.tune(tunings[:2], info), xp.clip(1 - 4 * rate, 0.05, 0.7))

    def _place(self, position: Array, values: Values, tuning: _Tuning) -> _Place:
        log_density, block = self.coordinates.evaluate(position, values)
        log_proposal = tuning.mixture.log_density(position[:, None])[0]
        return _Place(position, values | block, log_density, log_proposal)
