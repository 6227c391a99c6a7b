"""Any kernel, run with some sites integrated out."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.distributions.variates import normals
from ppl.inference.conditionals import derive
from ppl.inference.conditionals.base import Factored, Factorising
from ppl.inference.kernels.base import Around, Kernel
from ppl.inference.kernels.exact_draw import Draws, ExactDraw
from ppl.inference.kernels.gibbs import Gibbs
from ppl.inference.kernels.learnt import LearntProposals
from ppl.inference.kernels.serial import SerialProposals
from ppl.inference.transition import Info, Run, Transition, Tuning, last, merge_steps
from ppl.model.coordinates import untrapped
from ppl.model.graph import Point
from ppl.model.target import Target, Term, add_terms

HEAVY = 500_000
"""In operations: a factorisation that gains nothing from being one of a batch."""


class Collapsed(Around):
    """Runs `kernel` with the `over` sites integrated out, then draws those exactly."""

    def __init__(self, kernel: Kernel, over: str | Sequence[str]) -> None:
        super().__init__(kernel, over)
        self._take_over(kernel.sites, "integrated out")

    def transition(self, target: Target) -> Transition:
        conditional = derive(target, self.over)
        marginal = target.integrate(self.over, conditional.log_normaliser, conditional.cost)
        redraw = ExactDraw(repr(Gibbs(*self.over)), target, self.over, memoryless=True)
        inner = self.kernel.transition(marginal)
        if isinstance(conditional, Factorising) and isinstance(inner, LearntProposals):
            tries = 1 if inner.isolated else 1 + inner.coordinates.size // 2
            if not inner.isolated or conditional.cost > HEAVY:
                return _Serial(SerialProposals(inner, marginal.terms[-1], tries), redraw, self.over)
            return _Together(inner, marginal.terms[-1], redraw, self.over)
        return ThenDrawn(inner, redraw, self.over)


class ThenDrawn(Transition):
    """A run of `inner`, which reads no `over` site, and a draw of those for each of its steps."""

    def __init__(
        self, inner: Transition, redraw: Draws, over: Sequence[str], unread: bool = False
    ) -> None:
        """If the `over` sites are `unread` along the path, they are drawn only at its end."""
        self.inner, self.redraw, self.over, self.unread = inner, redraw, over, unread
        self.updates, self.bulk, self.uneven = [*inner.updates, redraw], inner.bulk, inner.uneven
        self.cost = inner.cost + (0 if unread else redraw.cost)

    def for_recording(self, names: frozenset[str]) -> Transition:
        unread = names.isdisjoint(self.over)
        inner = self.inner.for_recording(names if unread else names | self.redraw.reads)
        return ThenDrawn(inner, self.redraw, self.over, unread)

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        inner_key, draw_key = jax.random.split(key)
        others = {name: value for name, value in values.items() if name not in self.over}
        run = self.inner.advance(inner_key, others, tunings[:-1], steps, adapting)
        if self.unread:
            drawn, info = self.redraw.along(draw_key, values | run.end, {}, 1)
            path, info = run.path, jax.tree.map(lambda x: x.repeat(steps), info)
        else:
            drawn, info = self.redraw.along(draw_key, values, run.path, steps)
            path = run.path | drawn
        return Run(path, run.end | last(drawn), run.tunings + tunings[-1:], (*run.infos, info))


class _Together(ThenDrawn):
    """Proposals are evaluated together, and each step draws from the factor of the one it holds."""

    inner: LearntProposals
    redraw: ExactDraw

    def __init__(
        self, inner: LearntProposals, integral: Term, redraw: ExactDraw, over: Sequence[str]
    ) -> None:
        super().__init__(inner, redraw, over)
        self._rest = inner.coordinates.without(integral)

    def for_recording(self, names: frozenset[str]) -> Transition:
        return super().for_recording(names) if names.isdisjoint(self.over) else self

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        conditional, (inner_key, draw_key) = self.redraw.conditional, jax.random.split(key)
        assert isinstance(conditional, Factorising)
        others = {name: value for name, value in values.items() if name not in self.over}

        def evaluate(position: Array) -> tuple[Array, Values, Factored]:
            summands, moved = self._rest.summands(position, others)
            factored = conditional.factorise(Point(others | moved))
            return untrapped(add_terms([*summands, factored.log_density])), moved, factored

        def draw(factored: Factored, noise: Array, moved: Values) -> tuple[Values, Info]:
            drawn, info = conditional.draw_from(factored, noise, Point(others | moved))
            return {n: jnp.where(info.accepted, x, values[n]) for n, x in drawn.items()}, info

        path, tuning, proposed, factors = self.inner.select(
            inner_key, others, tunings[0], steps, adapting, evaluate
        )
        noise = normals(draw_key, (conditional.noise_size, steps))
        drawn, info = jax.vmap(draw, (-1, 1, 0))(factors, noise, path)
        return Run(path | drawn, last(path | drawn), (tuning, tunings[1]), (proposed, info))


class _Serial(Transition):
    """Where runs are one step long or factors are large, it pays to draw from the one in hand."""

    uneven = True

    def __init__(self, inner: SerialProposals, redraw: ExactDraw, over: Sequence[str]) -> None:
        self.inner, self.conditional, self.over = inner, redraw.conditional, over
        self.updates = [inner, redraw]
        self.cost = min(inner.cost, HEAVY)  # A run holds one factor, however long it is.

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        conditional, (inner_key, draw_key) = self.conditional, jax.random.split(key)
        assert isinstance(conditional, Factorising)
        others = {name: value for name, value in values.items() if name not in self.over}

        moving = [site.name for site in self.inner.coordinates.sites]
        known = Point(others).free_of(moving, conditional.needs)

        def evaluate(values: Values) -> Any:
            return conditional.factorise(Point(values, known))

        def step(carry: Any, noise: Any) -> tuple[Any, Any]:
            carried, factored, moved, infos = self.inner.walk(noise[0], carry, evaluate, adapting)
            drawn, info = conditional.draw_from(factored, noise[1], Point(others | moved))
            moved |= {name: jnp.where(info.accepted, x, values[name]) for name, x in drawn.items()}
            return (carried, factored), (moved, infos, info)

        carried, offers = self.inner.begin(inner_key, others, tunings[0], steps)
        noise = offers, normals(draw_key, (steps, conditional.noise_size))
        (carried, _), (path, infos, info) = jax.lax.scan(step, (carried, evaluate(others)), noise)
        return Run(path, last(path), (*carried[1], tunings[1]), (*merge_steps(infos), info))
