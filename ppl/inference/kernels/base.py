"""What every kernel has: its sites, a way to bind it, and a printout."""

import copy
from typing import NamedTuple, Protocol, Self

from ppl.errors import ModelError
from ppl.inference.sampler import Sampler
from ppl.inference.transition import Transition
from ppl.model.target import Target


class HasTarget(Protocol):
    @property
    def target(self) -> Target: ...


class Line(NamedTuple):
    sites: str
    method: str
    reason: str


class Kernel:
    """A description of a Markov transition that updates `sites` and keeps the posterior."""

    reason = ""

    def __init__(self, *sites: str) -> None:
        if not sites or not all(isinstance(site, str) for site in sites):
            raise ModelError(f"{type(self).__name__} takes one or more site names, not {sites!r}.")
        self.sites = tuple(dict.fromkeys(sites))

    def transition(self, target: Target) -> Transition:
        raise NotImplementedError

    def bind(self, model: HasTarget) -> Sampler:
        """Pure `init`, `warmup` and `step` for one chain, for a loop of your own."""
        return Sampler(lambda: model.target, self.transition)

    def because(self, reason: str) -> Self:
        """The same kernel, with a reason to print beside it."""
        other = copy.copy(self)
        other.reason = reason
        return other

    def lines(self) -> list[Line]:
        return [Line(list_sites(self.sites), type(self).__name__, self.reason)]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.sites))})"

    def __str__(self) -> str:
        lines = [Line("sites", "method", "reason"), *self.lines()]
        sites, method = (max(len(line[k]) for line in lines) for k in (0, 1))
        return "\n".join(f"{a:{sites}}  {b:{method}}  {c}".rstrip() for a, b, c in lines)


def list_sites(sites: tuple[str, ...]) -> str:
    return (
        ", ".join(sites)
        if len(sites) <= 12
        else f"{', '.join(sites[:8])} and {len(sites) - 8} more"
    )


def check_kernel_type(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise ModelError(f"Expected a kernel, such as NUTS('a'), not {kernel!r}.")
