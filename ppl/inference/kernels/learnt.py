"""Metropolis-Hastings with a proposal that is learnt in warm-up and ignores the current state."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Values, to_host
from ppl.errors import quoted
from ppl.inference.diagnostics import rough_ess
from ppl.inference.kernels.stride import Stride
from ppl.inference.kernels.t_mixture import TMixture
from ppl.inference.labels import is_relabelling, label_switching
from ppl.inference.laplace import laplace
from ppl.inference.transition import Compiler, Info, Update
from ppl.keys import as_normals
from ppl.linalg.rows import TRUSTED
from ppl.model.coordinates import Coordinates
from ppl.model.program import BRIEF

# NUTS takes ten or more gradients, of three densities' cost each, for an effective draw.
MIN_EFFICIENCY = 0.04
SPARE_OPERATIONS, SEARCH_OPERATIONS = 40_000_000, 10_000_000_000
Proposals = tuple[TMixture, Stride]


class LearntProposals(Update):
    """The proposals of a run are evaluated together; only accepting them is serial.

    Each run opens with one random-walk move, which frees a chain from where the fit is too thin.
    """

    bulk = True

    def __init__(self, label: str, coordinates: Coordinates, isolated: bool) -> None:
        self.label, self.coordinates, self.isolated = label, coordinates, isolated
        self.cost = coordinates.target.cost + 100 * coordinates.size
        self.warmup = (250 if isolated else 2000) + 100 * coordinates.size
        if isolated:
            self.longest_run = 1000
            # More draws fit the tails better, so they are taken where they are cheap.
            most = 1000 * max(coordinates.size, 4)
            self.warmup = int(np.clip(SPARE_OPERATIONS / self.cost, self.warmup, most))

    def initial_tuning(self) -> Proposals:
        size = self.coordinates.size
        return normal_proposals(np.zeros((1, size)), np.eye(size))

    def prepare(self, starts: list[Values], compiler: Compiler) -> tuple[list[Values], Proposals]:
        if not self.isolated or self.coordinates.discrete.any():
            return super().prepare(starts, compiler)
        coordinates = self.coordinates

        def evaluate(position: Array, values: Values) -> tuple[Array, Values, Array]:
            return *coordinates.evaluate(position, values), coordinates.pack(values)

        zeros = np.zeros(coordinates.size)
        names = [site.name for site in coordinates.sites]
        blocks = [{name: x[name] for name in coordinates.target.reads.union(names)} for x in starts]
        program = compiler(evaluate, zeros, blocks[0], optimised=self.cost > BRIEF)
        origins = np.array([program(zeros, block)[2] for block in blocks])

        def natural(position: Array) -> Array:
            return np.concatenate([np.ravel(x) for x in program(position, blocks[0])[1].values()])

        modes, root, multimodal, relabelled = laplace(
            lambda x: float(program(x, blocks[0])[0]),
            origins,
            lambda a, b: is_relabelling(natural(a), natural(b), 0.01 * abs(natural(a))),
            climbs=max(int(SEARCH_OPERATIONS / (20 * coordinates.size**2 * self.cost)), 2),
        )
        if multimodal:
            self.doubt = (
                f"The posterior of {quoted(names)} has several separate peaks, so the draws may "
                "miss some or weigh them wrongly. Constrain the priors to the one that you mean."
            )
        elif relabelled and np.ptp(origins, axis=0).all():  # A common start chooses the labels.
            self.doubt = f"{label_switching(names)} These draws keep to one labelling."
        moved = [to_host(program(mode, blocks[0])[1]) for mode in modes]
        return [a | b for a, b in zip(starts, moved, strict=True)], normal_proposals(modes, root)

    def move(
        self, key: Array, values: Values, tuning: Proposals, steps: int, adapting: Array
    ) -> tuple[Values, Proposals, Info]:
        def evaluate(position: Array) -> tuple[Array, Values, None]:
            return *self.coordinates.evaluate(position, values), None

        return self.select(key, values, tuning, steps, adapting, evaluate)[:3]

    def select(
        self,
        key: Array,
        values: Values,
        tuning: Proposals,
        steps: int,
        adapting: Array,
        evaluate: Callable[[Array], tuple[Array, Values, Any]],
    ) -> tuple[Values, Proposals, Info, Any]:
        """`move`, with a by-product of the density at each step, along its last axis."""
        coordinates, size, (mixture, stride) = self.coordinates, self.coordinates.size, tuning
        uniforms = jax.random.uniform(key, (size + mixture.freedom // 2 + 3, 1 + steps))
        normals = as_normals(uniforms[:size])
        thresholds = jnp.log(uniforms[-1])

        # Column 0 is the current state, 1 its neighbour, and the rest are the run's proposals.
        here = coordinates.enter(key, values)
        near = here + stride.scale.value * stride.shape(normals[:, 0])
        proposals = mixture.draw(normals[:, 1:], uniforms[size:-1, 1:])
        points = jnp.column_stack([here, near, proposals])
        log_density, blocks, extra = jax.vmap(evaluate, 1, (0, 0, -1))(points)
        log_weight = log_density - mixture.log_density(points)

        def accept(held: Array, offer: Array) -> tuple[Array, Array]:
            accepted = offer[2] < offer[1] - held[1]  # NaN rejects.
            held = jnp.where(accepted, offer[0], held[0]), jnp.where(accepted, offer[1], held[1])
            return held, held[0]

        log_ratio = log_density[1] - log_density[0]
        first, numbers = (thresholds[0] < log_ratio).astype(int), jnp.arange(2, 2 + steps)
        offers = numbers, log_weight[2:], thresholds[1:]
        _, held = jax.lax.scan(accept, (first, log_weight[first]), offers)
        path = {name: x.at[0].set(values[name])[held] for name, x in blocks.items()}
        info = Info(held == numbers, nan=jnp.isnan(log_density[2:]), record=points.T[held])
        extra = jax.tree.map(lambda x: x.at[..., held].get(**TRUSTED), extra)
        return path, (mixture, stride.adapt(log_ratio, adapting)), info, extra

    def tune(self, tunings: Proposals, info: Info) -> Proposals:
        xp, size = info.record.__array_namespace__(), self.coordinates.size
        moves = xp.any(xp.diff(info.record, axis=1) != 0, axis=-1).sum()
        stride = tunings[1].refit(info.record, moves / 2)
        return TMixture.fit(info.record.reshape(-1, size), stride.root, moves / 2), stride

    def succeeded(self, info: Info) -> bool:
        efficiency = rough_ess(info.record).min() / info.accepted.size
        return super().succeeded(info) and efficiency >= MIN_EFFICIENCY


def normal_proposals(centres: Array, root: Array) -> Proposals:
    return TMixture.fit(centres, root, 0.0), Stride.along(root)
