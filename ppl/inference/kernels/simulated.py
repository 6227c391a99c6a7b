"""Any kernel, run without the latents that nothing observed depends on."""

from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp

from ppl.arrays import Array, Values
from ppl.errors import ModelError, quoted
from ppl.inference.kernels.base import Around, Kernel
from ppl.inference.kernels.collapsed import ThenDrawn
from ppl.inference.kernels.exact_draw import Draws
from ppl.inference.transition import Info, Transition
from ppl.model.graph import Point
from ppl.model.target import KEY, Target


class Simulated(Around):
    """Runs `kernel` as if the `over` sites were not there, then draws those from their priors.

    It is for predictions written into a model, which would otherwise hold their parents back.
    """

    def __init__(self, kernel: Kernel, over: str | Sequence[str]) -> None:
        super().__init__(kernel, over)
        self._take_over(kernel.sites, "simulated")

    def transition(self, target: Target) -> Transition:
        names = [site.name for site in target.select(self.over)]
        possible = predictions(target, names)
        if others := [name for name in names if name not in possible]:
            raise ModelError(
                f"{quoted(others)} cannot be simulated. A site needs a built-in prior that can be "
                "drawn from, and only other sites in `over` may depend on it."
            )
        inner = self.kernel.transition(leave_out(target, names))
        return ThenDrawn(inner, _PriorDraws(target, names), names)


def predictions(target: Target, names: Collection[str]) -> list[str]:
    """Those among the named sites that integrate to 1, whatever the others are."""
    return target.childless([site.name for site in target.select(names) if site.prior_draw])


def leave_out(target: Target, names: Collection[str]) -> Target:
    def work_out() -> Target:
        sites = {name: site for name, site in target.sites.items() if name not in names}
        return Target(sites, target.without(target.touching(names).terms).terms)

    return target.remember(("without", frozenset(names)), work_out)


class _PriorDraws(Draws):
    """Invalid parameters would constrain the parents, so a single failed draw is too many."""

    warmup, longest_run = 1, 1000

    def __init__(self, target: Target, names: list[str]) -> None:
        self._names, self._target = names, target.touching(names)
        self.label, self.settles = f"Simulated({', '.join(map(repr, names))})", frozenset(names)
        self.reads = self._target.reads
        self.cost = self._target.cost + 50 * sum(s.value.size for s in target.select(names))

    def draw(self, key: Array, values: Values, path: Values, steps: int) -> tuple[Values, Info]:
        def draw_one(words: Array, moved: Values) -> tuple[Values, Array]:
            point = Point(values | moved | {KEY: words})
            for name in self._names:
                point.values[name] = point[self._target.sites[name].prior_draw]  # type: ignore[index]
            drawn = {name: point.values[name] for name in self._names}
            return drawn, self._target.log_density(point.values) > -jnp.inf

        drawn, valid = jax.vmap(draw_one)(jax.random.bits(key, (steps, 2), "uint32"), path)
        return drawn, Info(valid, nan=~valid)

    def succeeded(self, info: Info) -> bool:
        return bool(info.accepted.all())

    def review(self, acceptance_rate: float) -> None:
        if acceptance_rate < 1:
            self.doubt = (
                f"The parameters of {quoted(self._names)} were invalid or too large at some draws "
                "of the other sites, which the model rules out. Give priors that keep them valid."
            )
