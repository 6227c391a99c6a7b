"""The copies of a tempered chain, their temperatures, and the swaps between them."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.arrays import Array, Floats, Values
from ppl.errors import quoted
from ppl.inference.transition import Info, Update
from ppl.model.coordinates import untrapped
from ppl.model.target import Target

MIN_SWAP_RATE = 0.005


class Ladder(NamedTuple):
    """The part of a chain's state that lies outside the model."""

    log_temperatures: Array
    copies: Values  # Every site, at each level. Level 0 is the chain itself.
    count: Array  # Of steps so far.


class Swaps(Update):
    """Only the kernel's sites are swapped. After warm-up, a hot copy's other sites stay fixed.

    Its target then does not depend on the chain, so other kernels may move the chain freely.
    """

    warmup = 2000

    def __init__(
        self,
        label: str,
        hot: Target,
        sites: Sequence[str],
        power: str,
        temperatures: Floats,
        adaptive: bool,
    ) -> None:
        self.label, self.sites, self.levels = label, sites, len(temperatures)
        self._target, self._power = hot.touching(sites), power
        self._temperatures, self._adaptive = temperatures, adaptive
        self.cost = 3 * self.levels * self._target.cost

    def initial_tuning(self) -> Ladder:
        sites = self._target.sites.items()
        copies = {n: np.zeros((self.levels, *site.shape), site.value.dtype) for n, site in sites}
        return Ladder(np.log(self._temperatures), copies, np.zeros((), int))

    def join(self, ladder: Ladder, values: Values, adapting: Array) -> Ladder:
        """The ladder with the chain at its foot. In warm-up, the copies follow its other sites."""
        power = {self._power: jnp.exp(-ladder.log_temperatures)}
        chain = {n: jnp.broadcast_to(x, ladder.copies[n].shape) for n, x in values.items()} | power
        copies = ladder.copies | power
        following = chain | {name: copies[name] for name in self.sites}
        valid = jnp.isfinite(self._log_densities(following))
        copies = _where(adapting & valid, following, copies)
        copies = _where((np.arange(self.levels) == 0) | (ladder.count == 0), chain, copies)
        return ladder._replace(copies=copies)

    def exchange(self, key: Array, ladder: Ladder) -> tuple[Ladder, Info]:
        """Swaps of even and of odd pairs alternate, so that values keep their direction."""
        level, copies = np.arange(self.levels), ladder.copies
        upwards = (level + ladder.count) % 2 == 0
        partner = jnp.clip(jnp.where(upwards, level + 1, level - 1), 0, self.levels - 1)
        swapped = copies | {name: copies[name][partner] for name in self.sites}
        gain = self._log_densities(swapped) - self._log_densities(copies)
        thresholds = -jax.random.exponential(key, (self.levels,))[jnp.minimum(level, partner)]
        accepted = thresholds < gain + gain[partner]  # NaN rejects.
        pairs, copies = (accepted & upwards)[:-1], _where(accepted, swapped, copies)
        # A fit reports the chain's own swaps, which fail if its other sites drift off.
        info = Info(pairs[:1], skipped=~upwards[:1], record=pairs[None])
        return Ladder(ladder.log_temperatures, copies, ladder.count + 1), info

    def retune(self, tunings: Ladder, info: Info) -> Ladder:
        """Equal steps in the summed rejection rate, which gives the most round trips."""
        if not self._adaptive:
            return tunings
        xp = info.record.__array_namespace__()
        barrier = xp.cumulative_sum(xp.maximum(1 - _swap_rates(info), 0.01), include_initial=True)
        even = barrier[-1] * np.linspace(0, 1, self.levels)
        spaced = xp.interp(even, barrier, tunings.log_temperatures[0])
        return tunings._replace(
            log_temperatures=xp.broadcast_to(spaced, tunings.log_temperatures.shape)
        )

    def succeeded(self, info: Info) -> bool:
        self.review(_swap_rates(info).min())
        return True

    def review(self, acceptance_rate: float) -> None:
        if acceptance_rate < MIN_SWAP_RATE:
            self.doubt = (
                f"In {self.label}, two neighbouring temperatures hardly ever swap, so modes of "
                f"{quoted(self.sites)} may be missed. Give `temperatures` closer together, or "
                "put inside it the kernels for the sites that these depend on."
            )

    def _log_densities(self, copies: Values) -> Array:
        return untrapped(jax.vmap(self._target.log_density)(copies))


def _swap_rates(info: Info) -> Array:
    return 2 * info.record.mean((0, 1))  # Each pair is tried at every other step.


def _where(levels: Array, new: Values, old: Values) -> Values:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(levels, a, b), new, old)
