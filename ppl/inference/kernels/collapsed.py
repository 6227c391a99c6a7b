"""Any kernel, run with some sites integrated out."""

from collections.abc import Sequence
from typing import Any

import jax

from ppl.arrays import Array, Values
from ppl.errors import ModelError, quoted
from ppl.inference.conditionals import derive
from ppl.inference.kernels.base import Kernel, Line, check_kernel_type, list_sites, nested
from ppl.inference.kernels.exact_draw import ExactDraw
from ppl.inference.kernels.gibbs import Gibbs
from ppl.inference.transition import Run, Transition, Tuning, last
from ppl.model.target import Target


class Collapsed(Kernel):
    """Runs `kernel` with the `over` sites integrated out, then draws those exactly."""

    def __init__(self, kernel: Kernel, over: str | Sequence[str]) -> None:
        check_kernel_type(kernel)
        self.kernel, self.over = kernel, (over,) if isinstance(over, str) else tuple(over)
        if not self.over:
            raise ModelError("Collapsed needs at least one site in `over`.")
        if both := [site for site in self.over if site in kernel.sites]:
            raise ModelError(
                f"{quoted(both)} cannot be both integrated out and updated by {kernel!r}."
            )
        super().__init__(*kernel.sites, *self.over)

    def transition(self, target: Target) -> Transition:
        conditional = derive(target, self.over)
        marginal = target.integrate(self.over, conditional.log_normaliser, conditional.cost)
        redraw = ExactDraw(repr(Gibbs(*self.over)), target, self.over, memoryless=True)
        return _Collapsed(self.kernel.transition(marginal), redraw, self.over)

    def lines(self) -> list[Line]:
        return [Line(list_sites(self.over), "Collapsed", self.reason), *nested(self.kernel)]

    def options(self) -> dict[str, Any]:
        return {"over": list(self.over)}

    def __repr__(self) -> str:
        return self._call(self.kernel)


class _Collapsed(Transition):
    def __init__(
        self, inner: Transition, redraw: ExactDraw, over: Sequence[str], unread: bool = False
    ) -> None:
        """If the `over` sites are `unread` along the path, they are drawn only at its end."""
        self.inner, self.redraw, self.over, self.unread = inner, redraw, over, unread
        self.updates, self.bulk, self.uneven = [*inner.updates, redraw], inner.bulk, inner.uneven
        self.cost = inner.cost + (0 if unread else redraw.cost)

    def for_recording(self, names: frozenset[str]) -> Transition:
        return _Collapsed(self.inner, self.redraw, self.over, names.isdisjoint(self.over))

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
