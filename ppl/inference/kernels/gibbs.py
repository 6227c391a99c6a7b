"""Exact draws from a conditional, derived or supplied."""

from typing import Any

from ppl.errors import ModelError
from ppl.inference.conditionals import Conditional, try_derive
from ppl.inference.conditionals.conjugate import prior_kind
from ppl.inference.conditionals.enumerated import EnumeratedConditional
from ppl.inference.conditionals.gaussian import prove_gaussian
from ppl.inference.conditionals.product import ProductConditional
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.cycle import Cycle
from ppl.inference.kernels.exact_draw import ExactDraw
from ppl.inference.kernels.gibbs_sweeps import (
    DiscreteSweep,
    NormalSweep,
    SerialSweep,
    SuppliedDraws,
)
from ppl.inference.kernels.metropolis import Hastings
from ppl.inference.kernels.supplied import Rule, Supplied, check_rule
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Transition
from ppl.inference.turns import ByColour
from ppl.model.coordinates import Coordinates
from ppl.model.target import Target
from ppl.model.tempering import is_tempered

MAX_JOINT_STATES = 256


class Gibbs(Kernel):
    """One exact joint draw of the sites given all others. Raises `NotConjugateError` if none.

    Discrete elements with too many joint values get a sweep. With `elementwise`, each element is
    drawn given the rest. For one site, `conditional(values)` may supply the distribution; it sees
    the site's own value only with `elementwise`.
    """

    def __init__(
        self, *sites: str, conditional: Rule | None = None, elementwise: bool = False
    ) -> None:
        super().__init__(*sites)
        if conditional is not None:
            check_rule("conditional", conditional)
            if len(self.sites) > 1:
                raise ModelError("A `conditional` serves one site. Use a `Cycle` for several.")
        self.conditional, self.elementwise = conditional, elementwise

    def transition(self, target: Target) -> Transition:
        label, sites = repr(self), self.sites
        if self.conditional:
            own = Supplied(label, target, sites[0], self.conditional, self.elementwise, blind=True)
            # The cold target's conditional is only a proposal for a hotter one.
            return Hastings(own) if is_tempered(target) else SuppliedDraws(own)
        if self.elementwise and len(sites) > 1:
            movable = [site.name for site in target.select(sites) if site.free_size]
            return Cycle(*(Gibbs(name, elementwise=True) for name in movable)).transition(target)
        if all(site.support.discrete for site in target.select(sites)):
            if not drawn_whole(
                try_derive(target, sites), 0 if self.elementwise else MAX_JOINT_STATES
            ):
                turns = ByColour(Coordinates(target, sites))
                if 2 * turns.count > turns.coordinates.size:
                    return SerialSweep(label, block_coordinates(target, sites))
                return DiscreteSweep(label, turns)
        elif self.elementwise and not prior_kind(target, sites[0]):
            prove_gaussian(target, sites)
            return NormalSweep(label, Coordinates(target, sites))
        return ExactDraw(label, target, sites, target.isolates(sites))

    def options(self) -> dict[str, Any]:
        return {"conditional": self.conditional, "elementwise": self.elementwise}


def drawn_whole(conditional: Conditional | None, most: int = MAX_JOINT_STATES) -> bool:
    """Whether a discrete block is better drawn at once than swept, with `most` joint values."""
    if isinstance(conditional, ProductConditional):
        return all(drawn_whole(part, most) for part in conditional.parts)
    if isinstance(conditional, EnumeratedConditional):
        return not conditional.coupled or conditional.states <= most
    return conditional is not None and most > 0
