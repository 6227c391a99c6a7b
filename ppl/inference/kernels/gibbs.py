"""Exact draws from a conditional, derived or supplied."""

from typing import Any

from ppl.errors import ModelError, NotConjugateError
from ppl.inference.conditionals import derive
from ppl.inference.conditionals.enumerated import EnumeratedConditional
from ppl.inference.conditionals.gaussian import prove_gaussian
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.cycle import Cycle
from ppl.inference.kernels.exact_draw import ExactDraw
from ppl.inference.kernels.gibbs_sweeps import DiscreteSweep, NormalSweep, SuppliedDraws
from ppl.inference.kernels.metropolis import Hastings
from ppl.inference.kernels.supplied import Rule, Supplied, check_rule
from ppl.inference.transition import Transition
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
            return Cycle(*(Gibbs(site, elementwise=True) for site in sites)).transition(target)
        if all(site.support.discrete for site in target.select(sites)):
            if not _drawn_whole(target, sites, self.elementwise):
                return DiscreteSweep(label, Coordinates(target, sites))
        elif self.elementwise:
            prove_gaussian(target, sites)
            return NormalSweep(label, Coordinates(target, sites))
        return ExactDraw(label, target, sites, target.isolates(sites))

    def options(self) -> dict[str, Any]:
        return {"conditional": self.conditional, "elementwise": self.elementwise}


def _drawn_whole(target: Target, sites: tuple[str, ...], elementwise: bool) -> bool:
    try:
        conditional = derive(target, sites)
    except NotConjugateError:
        return False
    if not (isinstance(conditional, EnumeratedConditional) and conditional.coupled):
        return True
    return not elementwise and conditional.states <= MAX_JOINT_STATES
