"""Metropolis-Hastings with a proposal that the user writes."""

from typing import Any

import jax

from ppl.arrays import Array, Values
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.supplied import Rule, Supplied, check_rule
from ppl.inference.transition import Info, Stepwise, Tuning, Update
from ppl.model.target import Target


class Metropolis(Kernel):
    """Metropolis-Hastings for one site. The Hastings term is computed from the proposal.

    `proposal(values)` returns the candidate's distribution, on the natural scale. With
    `elementwise`, each element is accepted or rejected on its own.
    """

    def __init__(self, site: str, proposal: Rule, *, elementwise: bool = False) -> None:
        super().__init__(site)
        check_rule("proposal", proposal)
        self.proposal, self.elementwise = proposal, elementwise

    def transition(self, target: Target) -> Update:
        (site,) = self.sites
        return Hastings(Supplied(repr(self), target, site, self.proposal, self.elementwise, False))

    def options(self) -> dict[str, Any]:
        return {"proposal": self.proposal, "elementwise": self.elementwise}


class Hastings(Stepwise):
    warmup, longest_run = 1000, 500

    def __init__(self, proposal: Supplied) -> None:
        self.label, self.proposal, self.sites = proposal.label, proposal, [proposal.site.name]
        self.cost = 2 * proposal.turns.cost

    def step(
        self, key: Array, values: Values, tuning: Tuning, adapting: Array
    ) -> tuple[Values, Tuning, Info]:
        proposal, turns = self.proposal, self.proposal.turns
        draw_key, accept_key = jax.random.split(key)
        position, _, info = turns.metropolis(
            turns.coordinates.pack(values),
            values,
            -jax.random.exponential(accept_key, turns.shape),
            lambda turn, here: proposal.draw(draw_key, turn, here, values),
            lambda to, here: proposal.log_density(to, here, values),
        )
        return turns.coordinates.unpack(position, values)[0], tuning, info
