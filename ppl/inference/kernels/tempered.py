"""Parallel tempering."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.analysis.affine import obstacles
from ppl.arrays import Array, Values, is_traced
from ppl.errors import ModelError, quoted
from ppl.inference.kernels.base import Kernel, Line, check_kernel_type, list_sites, nested
from ppl.inference.kernels.ladder import Swaps
from ppl.inference.transition import Info, Run, Transition, Tuning, Update, last, merge_steps
from ppl.model.target import Target, Term
from ppl.model.tempering import temper

HOTTEST = 1e5
MAX_LEVELS = 48


class Tempered(Kernel):
    """Runs `kernel` on copies of the chain at several temperatures, which swap their values.

    Heat flattens the likelihood, the factors and any prior that may have several peaks or a
    curved ridge, so hot copies cross between modes. By default the `temperatures` run from 1 to
    100,000, and warm-up spaces them so that all neighbours swap equally often.
    """

    def __init__(self, kernel: Kernel, temperatures: Sequence[float] | None = None) -> None:
        check_kernel_type(kernel)
        super().__init__(*kernel.sites)
        self.kernel, self.temperatures = kernel, None
        if temperatures is not None:
            given = np.asarray(temperatures, float)
            if given.ndim != 1 or not np.all((given >= 1) & (given < np.inf)) or not any(given > 1):
                raise ValueError(
                    "`temperatures` must be finite numbers of at least 1, such as [1, 3, 10], and "
                    f"not their inverses: {temperatures!r}."
                )
            self.temperatures = np.union1d(given, 1).tolist()

    def transition(self, target: Target) -> Transition:
        size = sum(site.free_size for site in target.select(self.sites))
        levels = min(6 + math.ceil(6 * size**0.5), MAX_LEVELS)
        temperatures = np.array(self.temperatures or np.geomspace(1, HOTTEST, levels))
        hot, power = heat(target, self.sites)
        swaps = Swaps(repr(self), hot, self.sites, power, temperatures, not self.temperatures)
        return _Tempered(self.kernel.transition(hot), swaps)

    def lines(self) -> list[Line]:
        return [Line(list_sites(self.sites), "Tempered", self.reason), *nested(self.kernel)]

    def options(self) -> dict[str, Any]:
        return {"temperatures": self.temperatures}

    def __repr__(self) -> str:
        return self._call(self.kernel)


def heat(target: Target, sites: Sequence[str]) -> tuple[Target, str]:
    """The target at any temperature, for a kernel of `sites`, and the site that holds its power."""
    bent = {term.name for term in target.terms if term.plain_prior and _is_bent(term, sites)}
    return temper(target, [site for site in sites if site not in bent])


def _is_bent(prior: Term, sites: Sequence[str]) -> bool:
    """Whether it may tie its site to a curve. Left cold, that would hold the hot copies too."""
    parents = prior.reads.intersection(sites) - {prior.name}
    if not prior.law:
        return bool(parents)
    centre = prior.law.parameters.get("loc", prior.law.parameters)
    return any(obstacles(jax.tree.leaves(centre), parents))


class _Tempered(Transition):
    def __init__(self, inner: Transition, swaps: Swaps) -> None:
        self.inner, self.swaps, self.uneven = inner, swaps, inner.uneven
        self.updates = [*(_AtEachLevel(update, swaps.levels) for update in inner.updates), swaps]
        self.cost = swaps.levels * inner.cost + swaps.cost

    def advance(
        self, key: Array, values: Values, tunings: tuple[Tuning, ...], steps: int, adapting: Array
    ) -> Run:
        swaps = self.swaps

        def at_level(key: Array, values: Values, tunings: tuple[Tuning, ...]) -> Any:
            run = self.inner.advance(key, values, tunings, 1, adapting)
            if carried := [name for name in run.end if name not in swaps.sites]:
                raise ModelError(
                    f"{swaps.label} carries {quoted(carried)} along, but swaps only the sites of "
                    f"its kernel. Put a kernel for {quoted(carried)} inside it too."
                )
            return run.end, run.tunings, run.infos

        def step(state: Any, keys: Array) -> tuple[Any, Any]:
            moved, tunings, infos = jax.vmap(at_level)(keys[1:], state[1].copies, state[0])
            ladder, info = swaps.exchange(
                keys[0], state[1]._replace(copies=state[1].copies | moved)
            )
            cold = {name: ladder.copies[name][0] for name in swaps.sites}
            return (tunings, ladder), (cold, (*map(_seen_from_cold, infos), info))

        start = tunings[:-1], swaps.join(tunings[-1], values, adapting)
        keys = jax.random.split(key, (steps, swaps.levels + 1))
        (tunings, ladder), (path, infos) = jax.lax.scan(step, start, keys)
        return Run(path, last(path), (*tunings, ladder), merge_steps(infos))


def _seen_from_cold(info: Info) -> Info:
    """The cold level's info, from one of `(levels, steps, ...)`, with the whole as its record."""
    cold = jax.tree.map(lambda x: x[0], info._replace(record=None))
    return cold._replace(record=jax.tree.map(lambda x: jnp.moveaxis(x, 0, 1), info))


class _AtEachLevel(Update):
    """An update with a tuning for each temperature."""

    def __init__(self, update: Update, levels: int) -> None:
        self.update, self.levels = update, levels
        self.label, self.doubt, self.settles = update.label, update.doubt, update.settles
        self.warmup, self.longest_run = update.warmup, update.longest_run
        self.cost = levels * update.cost

    def initial_tuning(self) -> Tuning:
        return jax.tree.map(lambda x: np.stack([x] * self.levels), self.update.initial_tuning())

    def retune(self, tunings: Tuning, info: Info) -> Tuning:
        if is_traced(info):
            return jax.vmap(self.update.retune, (1, 2), 1)(tunings, info.record)

        def at(level: int) -> Tuning:
            own = jax.tree.map(lambda x: x[:, level], tunings)
            return self.update.retune(own, jax.tree.map(lambda x: x[:, :, level], info.record))

        return jax.tree.map(lambda *x: np.stack(x, 1), *map(at, range(self.levels)))
