"""Choosing kernels from what can be proved about a target."""

from collections.abc import Iterator

from ppl.errors import ModelError, plural
from ppl.inference.blocks import Blocks, relative_cost, size
from ppl.inference.conditionals import derive
from ppl.inference.conditionals.enumerated import is_finite
from ppl.inference.kernels.base import Kernel, check_kernel_type
from ppl.inference.kernels.collapsed import Collapsed
from ppl.inference.kernels.cycle import Cycle
from ppl.inference.kernels.gibbs import Gibbs
from ppl.inference.kernels.independence import Independence
from ppl.inference.kernels.nuts import NUTS
from ppl.inference.kernels.slice import Slice
from ppl.inference.kernels.tempered import Tempered
from ppl.model.target import Target
from ppl.model.tempering import temper

FEW, MANY = 20, 100
"""The most unknowns for a learnt proposal; and for NUTS, where exact draws could replace it."""
COSTLY = 10
"""In evaluations of the joint: what a normal block may cost at each gradient."""
MAX_TRIED = 10_000
"""The most values of an element that a sweep tries."""
MAX_COLLAPSED_SWEEP = 100_000_000
"""In operations: a sweep over indicators that factorises a normal block for each."""


def plans(target: Target, kernel: Kernel | None = None) -> Iterator[Kernel]:
    """Kernels for every site, best first. Each is for when warm-up shows the one before to fail."""
    movable = [name for name, site in target.sites.items() if site.free_size]
    if not movable:
        raise ModelError("The model has no latent site, so there is nothing to sample.")
    if kernel is None:
        yield from _choices(target, movable)
        return
    check_kernel_type(kernel)
    target.select(kernel.sites)
    if not (left := [name for name in movable if name not in kernel.sites]):
        yield kernel
    elif isinstance(kernel, Tempered):  # A site that stayed cold could pin the others to a mode.
        for choice in _choices(temper(target, movable)[0], left):
            yield Tempered(Cycle(kernel.kernel, choice), kernel.temperatures)
    else:
        yield from (Cycle(kernel, choice) for choice in _choices(target, left))


def _choices(target: Target, names: list[str]) -> Iterator[Kernel]:
    blocks = Blocks(target, names)
    over = blocks.removable()
    normal = [name for name in blocks.normal if name in over]
    discrete = [name for name in blocks.discrete if name not in over]
    rest = [name for name in names if name not in over and name not in discrete]
    left = size(target, rest)
    if normal and (parts := blocks.split()):
        yield _alternate(blocks, parts)
    elif not (rest or discrete):
        yield _exactly(target, over)
    elif discrete and not _are_indicators(target, discrete, normal):
        yield _alternate(blocks)
    elif left <= FEW and (over or target.isolates(rest)):
        yield from _learnt(target, discrete, rest, over)
    elif (normal and relative_cost(target, normal) > COSTLY) or (
        blocks.discrete and left > MANY and blocks.all_exact()
    ):
        yield _alternate(blocks)
    elif over and (normal or blocks.discrete or size(target, over) >= left):
        yield _collapse(target, _generally(target, discrete + rest), over)
    yield _generally(target, names, "nothing else applies, or worked in warm-up")


def _are_indicators(target: Target, discrete: list[str], normal: list[str]) -> bool:
    """Whether a sweep can afford to integrate out the normal sites that they may switch off."""
    count = size(target, discrete)
    return (
        count <= size(target, normal) and count * derive(target, normal).cost < MAX_COLLAPSED_SWEEP
    )


def _learnt(
    target: Target, discrete: list[str], rest: list[str], over: list[str]
) -> Iterator[Kernel]:
    sweeps = [_generally(target, discrete)] if discrete else []
    if not rest:
        yield _collapse(target, sweeps[0], over)
        return
    left = plural(size(target, rest), "unknown") + " left" * bool(over)
    learnt = Independence(*rest).because(f"{left}: proposals learnt in warm-up")
    yield _collapse(target, _in_turn([*sweeps, learnt]), over)
    if over:
        general = NUTS(*rest).because(f"{left}: no learnt proposal fitted in warm-up")
        yield _collapse(target, _in_turn([*sweeps, general]), over)


def _collapse(target: Target, kernel: Kernel, over: list[str]) -> Kernel:
    if not over:
        return kernel
    why = f"{derive(target, over).description}: integrated out, then drawn"
    return Collapsed(kernel, over=over).because(why)


def _exactly(target: Target, names: list[str]) -> Kernel:
    return Gibbs(*names).because(f"{derive(target, names).description}: drawn exactly")


def _alternate(blocks: Blocks, normal: list[list[str]] | None = None) -> Kernel:
    """Each exact block in turn, then the rest."""
    exact = [*(normal or [blocks.affordable_normal()]), *blocks.conjugate, *blocks.summable]
    kernels = [_exactly(blocks.target, block) for block in exact if block]
    rest = [name for name in blocks.names if not any(name in block for block in exact)]
    return _in_turn([*kernels, _generally(blocks.target, rest)] if rest else kernels)


def _generally(target: Target, names: list[str], why: str = "") -> Kernel:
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
    return _in_turn(kernels)


def _in_turn(kernels: list[Kernel]) -> Kernel:
    return Cycle(*kernels) if len(kernels) > 1 else kernels[0]
