"""What every kernel has: its sites, a way to bind it, and a printout."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from ppl.arrays import Array, Values
from ppl.errors import ModelError, as_names, quoted
from ppl.inference.kernels.handwritten import Handwritten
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
    """A Markov transition that updates `sites` and keeps the posterior.

    To write your own, subclass this and override `step`.
    """

    reason = ""
    fair_price = math.inf
    """The counted operations an effective draw may take before the next plan is worth a trial."""

    def __init__(self, *sites: str) -> None:
        if not sites or not all(isinstance(site, str) for site in sites):
            raise ModelError(f"{type(self).__name__} takes one or more site names, not {sites!r}.")
        self.sites = tuple(dict.fromkeys(sites))

    def step(self, key: Array, values: Values, log_density: Callable[[Values], Array]) -> Values:
        """New values for this kernel's sites, for one chain.

        `log_density(changes)` is the target, up to a constant, at `values` with those changes.
        """
        raise ModelError(f"{type(self).__name__} needs a method `step(key, values, log_density)`.")

    def transition(self, target: Target) -> Transition:
        return Handwritten(repr(self), self.step, target, self.sites)

    def options(self) -> dict[str, Any]:
        """The arguments to print after the sites. Those that are None or False are left out."""
        return {}

    def bind(self, model: HasTarget) -> Sampler:
        """Pure `init`, `warmup` and `step` for one chain, for a loop of your own."""
        return Sampler(lambda: model.target, self.transition)

    def because(self, reason: str) -> Self:
        """The same kernel, with a reason to print beside it."""
        other = copy.copy(self)
        other.reason = reason
        return other

    def unless_dearer_than(self, price: float) -> Self:
        """The same kernel, with a `fair_price`."""
        other = copy.copy(self)
        other.fair_price = price
        return other

    def lines(self) -> list[Line]:
        method = type(self).__name__ + " by element" * self.options().get("elementwise", False)
        return [Line(list_sites(self.sites), method, self.reason)]

    def __repr__(self) -> str:
        return self._call(*self.sites)

    def _call(self, *arguments: object) -> str:
        options = [
            f"{name}={getattr(value, '__name__', None) or ' '.join(repr(value).split())}"
            for name, value in self.options().items()
            if value is not None and value is not False
        ]
        return f"{type(self).__name__}({', '.join([*map(repr, arguments), *options])})"

    def __str__(self) -> str:
        lines = [Line("sites", "method", "reason"), *self.lines()]
        sites, method = (max(len(line[k]) for line in lines) for k in (0, 1))
        return "\n".join(f"{a:{sites}}  {b:{method}}  {c}".rstrip() for a, b, c in lines)


class Around(Kernel):
    """A kernel that runs another on a target in which the `over` sites have been changed."""

    def __init__(self, kernel: Kernel, over: str | Sequence[str]) -> None:
        check_kernel_type(kernel)
        self.kernel, self.over = kernel, self._named(over)
        super().__init__(*kernel.sites)

    def lines(self) -> list[Line]:
        own = Line(list_sites(self.over), type(self).__name__, self.reason)
        return [own, *(nested(self.kernel) if self.kernel else [])]

    def options(self) -> dict[str, Any]:
        return {"over": list(self.over)}

    def __repr__(self) -> str:
        return self._call(self.kernel)

    def _named(self, over: str | Sequence[str]) -> tuple[str, ...]:
        if not over:
            raise ModelError(f"{type(self).__name__} needs at least one site in `over`.")
        return tuple(as_names(over))

    def _take_over(self, others: Sequence[str], how: str) -> None:
        """For a kernel that updates the `over` sites itself."""
        if both := [site for site in self.over if site in others]:
            raise ModelError(f"{quoted(both)} cannot be both {how} and updated by {self.kernel!r}.")
        self.sites = tuple(dict.fromkeys([*others, *self.over]))


def nested(kernel: Kernel) -> list[Line]:
    return [line._replace(sites=f"  {line.sites}") for line in kernel.lines()]


def list_sites(sites: tuple[str, ...]) -> str:
    return (
        ", ".join(sites)
        if len(sites) <= 12
        else f"{', '.join(sites[:8])} and {len(sites) - 8} more"
    )


def check_kernel_type(kernel: object) -> None:
    if not isinstance(kernel, Kernel):
        raise ModelError(f"Expected a kernel, such as NUTS('a'), not {kernel!r}.")
