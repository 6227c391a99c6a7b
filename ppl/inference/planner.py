"""Choosing kernels from what can be proved about a target."""

from collections.abc import Iterator
from itertools import chain

from ppl.errors import ModelError
from ppl.inference.blocks import FEW, Blocks, relative_cost, size
from ppl.inference.conditionals import derive, gaussian_block
from ppl.inference.kernels.base import Kernel, check_kernel_type
from ppl.inference.kernels.centred import Centred, centre, worth_centring
from ppl.inference.kernels.collapsed import Collapsed
from ppl.inference.kernels.cycle import Cycle
from ppl.inference.kernels.hmc import lockstep_first
from ppl.inference.kernels.non_centred import NonCentred
from ppl.inference.kernels.nuts import NUTS
from ppl.inference.kernels.repeat import Repeat
from ppl.inference.kernels.scale_mixture import ScaleMixture, given_variances, laplace_priors
from ppl.inference.kernels.simulated import Simulated, leave_out, predictions
from ppl.inference.kernels.slice import Slice
from ppl.inference.kernels.tempered import Tempered, heat
from ppl.inference.methods import alternate, collapse, exactly, generally, in_turn, learn
from ppl.inference.parts import check_proper, find_parts
from ppl.inference.partwise import by_parts, pair
from ppl.inference.spikes import find_spikes
from ppl.inference.thresholds import thresholded
from ppl.model.target import Target

MANY = 100
"""The most unknowns for NUTS, where exact draws could replace it."""
COSTLY = 10
"""In evaluations of the joint: what a normal block may cost at each gradient."""
FAIR_DENSITIES = 150
"""In evaluations of the joint: what NUTS takes at best for an effective draw of a large model."""
MAX_COLLAPSED_SWEEP = 100_000_000
"""In operations: a sweep over indicators that factorises a normal block for each."""
FEW_SWITCHES = 8
"""Up to so many, each is tried with all the coefficients integrated out."""
PASSES = 3
"""Over the switches, for each draw of all the coefficients, which costs far more."""
LAST_RESORT = "nothing else applies, or did better in warm-up"


def plans(target: Target, kernel: Kernel | None = None) -> Iterator[Kernel]:
    """Kernels for every site, best first. Each is for when warm-up shows the one before to fail."""
    movable = [name for name, site in target.sites.items() if site.free_size]
    if not movable:
        raise ModelError("The model has no latent site, so there is nothing to sample.")
    check_proper(target)
    if kernel is None:
        yield from lockstep_first(chain(_pruned(target, movable), _choices(target, movable)))
        return
    check_kernel_type(kernel)
    target.select(kernel.sites)
    if not (left := [name for name in movable if name not in kernel.sites]):
        yield kernel
    elif isinstance(kernel, Tempered):  # A site that stayed cold could pin the others to a mode.
        for choice in _choices(heat(target, movable)[0], left):
            yield Tempered(Cycle(kernel.kernel, choice), kernel.temperatures)
    else:
        yield from (Cycle(kernel, choice) for choice in lockstep_first(_choices(target, left)))


def _pruned(target: Target, names: list[str]) -> Iterator[Kernel]:
    over = predictions(target, names)
    if over and (rest := [name for name in names if name not in over]):
        for choice in _choices(leave_out(target, over), rest):
            kernel = Simulated(choice, over).because("nothing observed depends on them")
            yield kernel.unless_dearer_than(choice.fair_price)


def _choices(target: Target, names: list[str]) -> Iterator[Kernel]:
    if hidden := [name for name in thresholded(target, names) if size(target, [name]) > FEW]:
        slices = Slice(*hidden, elementwise=True).because("meets a threshold, which has no slope")
        others = [name for name in names if name not in hidden]
        yield from (Cycle(slices, k) for k in _choices(target, others)) if others else [slices]
        return
    if rewritten := _rewritten(target, names):
        yield rewritten
        yield generally(target, names, LAST_RESORT)
        return
    if switched := _switched(target, names):
        yield switched
        return
    spiked, choosers = find_spikes(target, names)
    for choice in _by_blocks(target, names):
        if spiked and not (isinstance(choice, Collapsed) and set(spiked) <= set(choice.over)):
            yield _through_spikes(Blocks(target, names), spiked, choosers)
            return
        yield choice


def _rewritten(target: Target, names: list[str]) -> Kernel | None:
    """The first choice for the model in other variables, if that puts them in a normal block."""
    wrap: type[ScaleMixture | Centred]
    if over := [name for name in laplace_priors(target, names) if size(target, [name]) > FEW]:
        changed, wrap, why = given_variances(target, over), ScaleMixture, "normal, given variances"
    elif over := worth_centring(target, names):
        changed, wrap, why = centre(target, over)[0], Centred, "replaced by what they drive"
    else:
        return None
    parts = find_parts(changed, names, Blocks(changed, names).normal)
    if not set(over) <= {name for part in parts for name in part.names}:
        return None
    choice = next(_by_blocks(changed, names))
    return wrap(choice, over).because(why).unless_dearer_than(_fair_price(target))


def _switched(target: Target, names: list[str]) -> Kernel | None:
    """Variable selection: each switch moves with its coefficient, then the rest in turn."""
    discrete = [name for name in names if target.sites[name].support.discrete]
    if len(discrete) != 1 or size(target, discrete) <= FEW_SWITCHES:
        return None
    if not (paired := pair(target, discrete[0], gaussian_block(target, names))):
        return None
    rest = Blocks(target, [name for name in names if name not in discrete])
    return Cycle(Repeat(paired, PASSES), alternate(rest))


def _fair_price(target: Target) -> float:
    return FAIR_DENSITIES * target.cost


def _by_blocks(target: Target, names: list[str]) -> Iterator[Kernel]:
    blocks = Blocks(target, names)
    parts = [] if blocks.discrete else find_parts(target, names, blocks.normal)
    if len(parts) > 1 or (parts and not parts[0].exact):
        yield by_parts(target, names, parts).unless_dearer_than(_fair_price(target))
        parts = []
    over = blocks.removable()
    normal = [name for name in blocks.normal if name in over]
    discrete = [name for name in blocks.discrete if name not in over]
    rest = [name for name in names if name not in over and name not in discrete]
    left = size(target, rest)
    if not (rest or discrete):
        yield exactly(target, over)
    elif discrete and not _are_indicators(target, discrete, normal):
        yield alternate(blocks)
    elif left <= FEW and (over or target.isolates(rest)):
        yield from _learnt(target, discrete, rest, over)
    elif parts:
        yield by_parts(target, names, parts).unless_dearer_than(_fair_price(target))
    elif (normal and relative_cost(target, normal) > COSTLY) or (
        blocks.discrete and left > MANY and blocks.all_exact()
    ):
        yield alternate(blocks)
    elif over and (normal or blocks.discrete or size(target, over) >= left):
        yield collapse(target, generally(target, discrete + rest), over)
    yield generally(target, names, LAST_RESORT)


def _are_indicators(target: Target, discrete: list[str], normal: list[str]) -> bool:
    """Whether a sweep can afford to integrate out the normal sites that they may switch off."""
    count = size(target, discrete)
    return (
        count <= size(target, normal) and count * derive(target, normal).cost < MAX_COLLAPSED_SWEEP
    )


def _through_spikes(blocks: Blocks, spiked: list[str], choosers: list[str]) -> Kernel:
    """Each choice is drawn given its site's value, and again given its standardised value."""
    target, exact = blocks.target, set(spiked) <= set(blocks.affordable_normal())
    centred = alternate(blocks) if exact else generally(target, choosers)
    moved = NonCentred(generally(target, choosers if exact else blocks.names), over=spiked)
    return Cycle(centred, moved.because("a spike or a slab: moves with the choice"))


def _learnt(
    target: Target, discrete: list[str], rest: list[str], over: list[str]
) -> Iterator[Kernel]:
    sweeps = [generally(target, discrete)] if discrete else []
    if not rest:
        yield collapse(target, sweeps[0], over)
        return
    yield collapse(target, in_turn([*sweeps, learn(target, rest, bool(over))]), over)
    if over:
        general = NUTS(*rest).because("no learnt proposal fitted in warm-up")
        yield collapse(target, in_turn([*sweeps, general]), over)
