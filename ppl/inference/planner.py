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
    rest = [name for name in names if name not in over]
    discrete = [name for name in rest if name in blocks.discrete]
    normal = [name for name in blocks.normal if name in over]
    cheap = not normal or relative_cost(target, normal) <= COSTLY
    if normal and blocks.split():
        yield _alternate(blocks, blocks.split())
    elif not rest:
        yield _exactly(target, over)
    elif discrete:
        indicators = size(target, discrete) <= size(target, normal)
        if (
            indicators
            and 2 * size(target, discrete) * derive(target, over).cost < MAX_COLLAPSED_SWEEP
        ):
            yield _collapse(target, _generally(target, rest), over)
        yield _alternate(blocks)
    elif size(target, rest) <= FEW and (over or target.isolates(rest)):
        left = f"{plural(size(target, rest), 'unknown')}{' left' * bool(over)}"
        yield _collapse(
            target, Independence(*rest).because(f"{left}: proposals learnt in warm-up"), over
        )
        if over:
            yield _collapse(
                target, NUTS(*rest).because(f"{left}: no learnt proposal fitted in warm-up"), over
            )
    elif not cheap or (blocks.discrete and size(target, rest) > MANY and blocks.all_exact()):
        yield _alternate(blocks)
    elif normal or blocks.discrete or size(target, over) >= size(target, rest):
        yield _collapse(target, _generally(target, rest), over)
    yield _generally(target, names, "nothing worth integrating out, or that worked in warm-up")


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
