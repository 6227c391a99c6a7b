"""Any kernel, run with the whitened values of a nearly normal block held fixed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.distributions import supports
from ppl.inference.conditionals.surrogate import Surrogate, Whitening, surrogate
from ppl.inference.kernels.base import Around, Kernel, check_kernel_type
from ppl.inference.kernels.learnt import LearntProposals
from ppl.inference.kernels.modes import FromModes
from ppl.inference.kernels.rotation import Rotations
from ppl.inference.kernels.serial import SerialProposals
from ppl.inference.transition import Run, Transition, Tuning, merge_steps
from ppl.model import graph
from ppl.model.graph import Point
from ppl.model.target import Site, Target


class Whitened(Around):
    """Runs `kernel` with the whitened values of the `over` sites held fixed, then moves those.

    It is `Collapsed` for a block whose likelihood or prior is not normal. A normal surrogate does
    the whitening. That is learnt in warm-up, and every move is accepted against the true density.
    `kernel` may be None, to move the block alone.
    """

    def __init__(self, kernel: Kernel | None, over: str | Sequence[str]) -> None:
        if kernel is not None:
            check_kernel_type(kernel)
        self.kernel, self.over = kernel, self._named(over)  # type: ignore[assignment]
        self._take_over(kernel.sites if kernel else (), "whitened")

    def transition(self, target: Target) -> Transition:
        block = surrogate(target, self.over)
        label = f"Whitened({', '.join(map(repr, self.over))})"
        held, names = _hold(target, block)
        inner = self.kernel.transition(held) if self.kernel else None
        serial = None
        if isinstance(inner, LearntProposals):
            serial = SerialProposals(inner, held.terms[-1], 1 + inner.coordinates.size // 4)
        return _Whitened(FromModes(label, target, block, serial), serial or inner, names)


def _hold(target: Target, block: Surrogate) -> tuple[Target, list[str]]:
    """The target at fixed whitened values, and the extra sites for those and the surrogate."""
    over, (*_, fixed, varying) = [site.name for site in block.sites], block.blank()
    sizes = {"whitened": block.size, "fixed": len(fixed), "varying": len(varying)}
    shapes = {f"<{part} {', '.join(over)}>": (size,) for part, size in sizes.items()}
    extra = graph.trace(
        lambda: [graph.latent(name, shape, float) for name, shape in shapes.items()]
    )
    sites = [Site(v.site, v, (), block.sites[0].source, supports.real, start=0.0) for v in extra[0]]

    def log_density(point: Point) -> Array:
        white, *pseudo = (point[site.value] for site in sites)
        return block.log_density(block.factorise(point.values, *pseudo), white, point.values)

    marginal = target.integrate(over, log_density, block.cost + block.density_cost)
    *terms, merged = marginal.terms
    merged = replace(merged, family="whitened", reads=merged.reads | set(shapes), integrates=None)
    return Target(marginal.sites | {s.name: s for s in sites}, (*terms, merged)), list(shapes)


class _State(NamedTuple):
    whitening: Whitening
    log_density: Array


class _Whitened(Transition):
    """The factor and the density are kept from step to step of a run."""

    uneven = True

    def __init__(self, rotations: Rotations, inner: Transition | None, names: list[str]) -> None:
        self.rotations, self.inner, self.names = rotations, inner, names
        self.updates = [rotations, *(inner.updates if inner else [])]
        self.cost = rotations.cost

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        block, inner, (pseudo, evidence, step) = self.rotations.surrogate, self.inner, tunings[0]
        over = [site.name for site in block.sites]
        others = {name: x for name, x in values.items() if name not in over}
        inner_key, turn_key = jax.random.split(key)

        def evaluate(moved: Values, white: Array) -> _State:
            whitening = block.factorise(others | moved, pseudo.fixed, pseudo.varying)
            return _State(whitening, block.log_density(whitening, white, others | moved))

        def move_others(noise: Any, carried: Any, state: _State, white: Array) -> tuple[Any, ...]:
            if isinstance(inner, SerialProposals):
                return inner.walk(noise, (carried, state), lambda v: evaluate(v, white), adapting)
            if inner is None:
                return carried, state, {}, ()
            held = dict(zip(self.names, (white, pseudo.fixed, pseudo.varying), strict=True))
            run = inner.advance(noise, carried[0] | held, carried[1], 1, adapting)
            return (carried[0] | run.end, run.tunings), evaluate(run.end, white), run.end, run.infos

        def sweep(carry: Any, noise: Any) -> tuple[Any, Any]:
            carried, state, white, step = carry
            carried, (whitening, log_density), moved, infos = move_others(noise[0], *carry[:3])
            (white, log_density), step, info = self.rotations.turn(
                noise[1], whitening, (white, log_density), others | moved, step, adapting
            )
            drawn = block.colour(whitening, white)
            # Where the surrogate cannot be factorised, the block stays until the others move on.
            sound = jnp.isfinite(log_density)
            moved |= {name: jnp.where(sound, x, values[name]) for name, x in drawn.items()}
            state = _State(whitening, log_density)
            return (carried, state, white, step), (moved, white, info, infos)

        whitening = block.factorise(others, pseudo.fixed, pseudo.varying)
        first = block.whiten(whitening, values, pseudo)
        state = _State(whitening, block.log_density(whitening, first, others))
        if isinstance(inner, SerialProposals):
            carried, noise = inner.begin(inner_key, others, tunings[1], steps)
        else:
            carried, noise = (others, tunings[1:]), jax.random.split(inner_key, steps)
        (carried, state, _, step), (path, whites, info, infos) = jax.lax.scan(
            sweep, (carried, state, first, step), (noise, self.rotations.noise(turn_key, steps))
        )
        end = {name: x[-1] for name, x in path.items()}
        evidence = jax.lax.cond(
            adapting,
            lambda: self.rotations.learn(
                state.whitening, jnp.vstack([first, whites]), others | end, evidence
            ),
            lambda: evidence,
        )
        own = tunings[0]._replace(evidence=evidence, step=step)
        return Run(path, end, (own, *carried[1]), (info, *merge_steps(infos)))
