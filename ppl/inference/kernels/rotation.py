"""Hamiltonian moves of whitened values. The normal part of the motion is an exact rotation."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values
from ppl.inference.conditionals.pseudo import Pseudo
from ppl.inference.conditionals.surrogate import Surrogate, Whitening
from ppl.inference.kernels.stride import Scale
from ppl.inference.transition import Info, Update
from ppl.keys import as_normals
from ppl.model.coordinates import untrapped

ANGLE = 0.55 * np.pi  # A quarter turn would give independent draws of a normal.
ACCEPTANCE = 0.8
MAX_KICKS = 32
TIMID_SHARE = 0.05
DIVERGENT = 1000
SPACING = 8  # Steps between the draws that the surrogate is fitted to.


class Tuning(NamedTuple):
    pseudo: Pseudo
    evidence: Array
    step: Scale  # The angle between kicks.


class Rotations(Update):
    warmup, longest_run = 500, 50

    def __init__(self, label: str, surrogate: Surrogate) -> None:
        self.label, self.surrogate = label, surrogate
        self.cost = surrogate.density_cost / 4  # A run's memory does not grow with the rows.

    def initial_tuning(self) -> Tuning:
        return self.tuning_for(self.surrogate.blank())

    def tuning_for(self, pseudo: Pseudo) -> Tuning:
        step = Scale(np.array(np.log(ANGLE / 3)), np.zeros(()))
        return Tuning(pseudo, np.zeros((5, self.surrogate.rows)), step)

    def noise(self, key: Array, steps: int) -> tuple[Array, Array]:
        """What `turn` takes, for each step."""
        uniforms = jax.random.uniform(key, (steps, self.surrogate.size + 3))
        return as_normals(uniforms[:, 3:]), uniforms[:, :3]

    def turn(
        self,
        noise: tuple[Array, Array],
        whitening: Whitening,
        start: tuple[Array, Array],
        values: Values,
        step: Scale,
        adapting: Array,
    ) -> tuple[tuple[Array, Array], Scale, Info]:
        """One move from `start`: whitened values, with their log density."""
        momentum, (chance, rounding, daring) = noise
        wanted = jnp.clip(ANGLE / step.value, 1, MAX_KICKS)
        kicks = jnp.floor(wanted + rounding)
        # A few short moves free a chain from a tail that is far steeper than the surrogate.
        angle = (
            jnp.minimum(step.value * wanted, ANGLE) / kicks * jnp.minimum(daring / TIMID_SHARE, 1)
        )
        cos, sin = jnp.cos(angle / 2), jnp.sin(angle / 2)

        def leap(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            white, momentum = cos * state[0] + sin * state[1], cos * state[1] - sin * state[0]
            momentum += angle * (self.surrogate.slope(whitening, white, values) + white)
            return cos * white + sin * momentum, cos * momentum - sin * white

        white, final = jax.lax.fori_loop(0, kicks.astype(int), leap, (start[0], momentum))
        reached = untrapped(self.surrogate.log_density(whitening, white, values))
        log_ratio = reached - start[1] + jnp.sum(momentum**2 - final**2) / 2
        accepted = jnp.log(chance) < log_ratio  # NaN rejects.
        rate = jnp.exp(jnp.minimum(jnp.nan_to_num(log_ratio, nan=-jnp.inf), 0))
        step = step.nudge((rate - ACCEPTANCE) / 2, adapting)
        step = step._replace(log=jnp.minimum(step.log, np.log(ANGLE)))
        end = jnp.where(accepted, white, start[0]), jnp.where(accepted, reached, start[1])
        diverged = (log_ratio < -DIVERGENT) & (reached > -jnp.inf)  # A bound merely rejects.
        return end, step, Info(accepted, diverged, jnp.isnan(log_ratio), record=kicks)

    def learn(self, whitening: Whitening, path: Array, values: Values, evidence: Array) -> Array:
        """Add the evidence of a run's whitened values, its start included.

        They hardly depend on the other sites, so all are taken at the last values of those.
        """
        firsts = np.arange(len(path) - 2, -1, -SPACING)

        def add(total: Array, pair: Array) -> tuple[Array, None]:
            return total + self.surrogate.evidence(whitening, pair, values), None

        return jax.lax.scan(add, evidence, path[np.add.outer(firsts, [0, 1])])[0]

    def tune(self, tunings: Tuning, info: Info) -> Tuning:
        old = jax.tree.map(lambda x: x[0], tunings.pseudo)
        pseudo = self.surrogate.fit(tunings.evidence.sum(0), old)
        return Tuning(pseudo, 0 * tunings.evidence[0], tunings.step.pooled())

    def work(self, info: Info) -> float:
        return float(np.sum(1 + 2 * info.record)) * self.surrogate.density_cost

    def succeeded(self, info: Info) -> bool:
        moving = np.mean(info.accepted, axis=1).min() > 0.3
        return super().succeeded(info) and bool(moving and np.mean(info.diverged) < 0.01)
