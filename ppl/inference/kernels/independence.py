"""Metropolis-Hastings with a proposal that ignores the current state."""

from typing import Any

from ppl.distributions import Distribution
from ppl.errors import ModelError
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.coverage import missed_value
from ppl.inference.kernels.learnt import LearntProposals
from ppl.inference.kernels.learnt_elements import LearntElements
from ppl.inference.kernels.metropolis import Hastings
from ppl.inference.kernels.supplied import Supplied
from ppl.inference.reduction import block_coordinates
from ppl.inference.transition import Update
from ppl.inference.turns import ByColour
from ppl.model.coordinates import Coordinates
from ppl.model.target import Target


class Independence(Kernel):
    """Proposes from a fit to the posterior, learnt in warm-up. It suits up to about 20 unknowns.

    For one site, `proposal` may be a fixed distribution instead; one that misses part of the
    support is warned of. With `elementwise`, each element is accepted or rejected on its own.
    """

    def __init__(
        self, *sites: str, proposal: Distribution | None = None, elementwise: bool = False
    ) -> None:
        super().__init__(*sites)
        if proposal is not None and not isinstance(proposal, Distribution):
            raise ModelError(
                f"`proposal` must be a distribution, not {proposal!r}. For one that depends on the "
                "state, use `Metropolis`."
            )
        if proposal is not None and len(self.sites) > 1:
            raise ModelError("A fixed `proposal` serves one site. Use a `Cycle` for several.")
        self.proposal, self.elementwise = proposal, elementwise

    def transition(self, target: Target) -> Update:
        label, sites = repr(self), self.sites
        if self.proposal is not None:
            return self._fixed(target, self.proposal)
        if self.elementwise:
            return LearntElements(label, ByColour(Coordinates(target, sites)))
        return LearntProposals(label, block_coordinates(target, sites), target.isolates(sites))

    def options(self) -> dict[str, Any]:
        return {"proposal": self.proposal, "elementwise": self.elementwise}

    def _fixed(self, target: Target, proposal: Distribution) -> Update:
        label, (name,) = repr(self), self.sites
        update = Hastings(Supplied(label, target, name, lambda _: proposal, self.elementwise, True))
        if (missed := missed_value(target, name, proposal)) is not None:
            update.doubt = (
                f"{label} misses part of the support of `{name}`: it never proposes {missed:.6g}, "
                "where the posterior is positive. On its own, it samples a truncated posterior. "
                "Use a proposal that covers the support."
            )
        return update
