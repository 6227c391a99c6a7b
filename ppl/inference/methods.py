"""The pieces that plans are made of, each with its reason."""

from ppl.errors import plural
from ppl.inference.blocks import Blocks, size
from ppl.inference.conditionals import derive
from ppl.inference.conditionals.enumerated import is_finite
from ppl.inference.kernels.base import Kernel
from ppl.inference.kernels.collapsed import Collapsed
from ppl.inference.kernels.cycle import Cycle
from ppl.inference.kernels.gibbs import Gibbs
from ppl.inference.kernels.independence import Independence
from ppl.inference.kernels.nuts import NUTS
from ppl.inference.kernels.slice import Slice
from ppl.model.target import Target

MAX_TRIED = 10_000
"""The most values of an element that a sweep tries."""


def learn(target: Target, names: list[str], left: bool = True) -> Kernel:
    count = plural(size(target, names), "unknown") + " left" * left
    return Independence(*names).because(f"{count}: proposals learnt in warm-up")


def collapse(target: Target, kernel: Kernel, over: list[str]) -> Kernel:
    if not over:
        return kernel
    why = f"{derive(target, over).description}: integrated out, then drawn"
    return Collapsed(kernel, over=over).because(why)


def exactly(target: Target, names: list[str]) -> Kernel:
    return Gibbs(*names).because(f"{derive(target, names).description}: drawn exactly")


def alternate(blocks: Blocks) -> Kernel:
    """Each exact block in turn, then the rest."""
    exact = [blocks.affordable_normal(), *blocks.conjugate, *blocks.summable]
    kernels = [exactly(blocks.target, block) for block in exact if block]
    rest = [name for name in blocks.names if not any(name in block for block in exact)]
    return in_turn([*kernels, generally(blocks.target, rest)] if rest else kernels)


def generally(target: Target, names: list[str], why: str = "") -> Kernel:
    """Kernels that need no conditional of a whole block."""
    discrete = [name for name in names if target.sites[name].support.discrete]
    finite = [name for name in discrete if is_finite(target.sites[name], MAX_TRIED)]
    kernels: list[Kernel] = []
    if finite:
        kernels.append(Gibbs(*finite).because("discrete: each value is tried, in a sweep"))
    if counts := [name for name in discrete if name not in finite]:
        reason = "discrete, with no short list of values"
        kernels.append(Slice(*counts, elementwise=True).because(reason))
    if rest := [name for name in names if name not in discrete]:
        method = Slice if size(target, rest) == 1 and not why else NUTS
        kernels.append(
            method(*rest).because(why or f"{plural(size(target, rest), 'unknown')} left")
        )
    return in_turn(kernels)


def in_turn(kernels: list[Kernel]) -> Kernel:
    return Cycle(*kernels) if len(kernels) > 1 else kernels[0]
