"""Whether a kernel leaves the posterior invariant, and moves.

Chains start from posterior draws and take a few steps. Under a valid kernel, no function of the
state changes on average, however slowly the kernel mixes.
"""

from collections.abc import Sequence

import jax
import numpy as np
import scipy

from ppl.api.infer import check_model
from ppl.api.model import Model
from ppl.arrays import Floats, Values
from ppl.inference.chains import Chains, State, prepare
from ppl.inference.kernels.base import Kernel, check_kernel_type
from ppl.inference.placement import place_chains
from ppl.inference.recording import Recording
from ppl.inference.transition import Transition
from ppl.inference.warmup import Warmup
from ppl.keys import chain_keys
from ppl.model.program import Program
from ppl.model.target import Site, Target
from ppl.testing import reference

GROUPS, STARTS, STEPS = 64, 256, 10
MAX_NUMBERS = 20_000_000
MAX_ELEMENTS = 100  # Of each site, that are tested one by one.
FALSE_ALARMS = 1e-4


def check_kernel(model: Model, kernel: Kernel, *, seed: int = 0) -> None:
    """Raise `AssertionError`, naming the site, unless `kernel` keeps the posterior and moves.

    The posterior draws come from simulating the model. Where that cannot be done they come from an
    independent sampler, and a printed line says so. A valid kernel fails for 1 seed in 10,000.
    """
    check_model(model)
    check_kernel_type(kernel)
    rng, note = np.random.default_rng(seed), ""
    with jax.enable_x64(True):
        target = model.target
        sites, transition = target.select(kernel.sites), kernel.transition(target)
        # Known before any step, these are faults of the kernel and not of its mixing.
        faults = [update.doubt for update in transition.updates if update.doubt]
        size = sum(site.value.size for site in target.sites.values())
        shape = GROUPS, int(np.clip(MAX_NUMBERS // (GROUPS * size), 16, STARTS))
        if (before := reference.simulated(model, shape, rng)) is None:
            before, sampler = reference.sampled(model, kernel, shape, rng)
            note = (
                "The model cannot be simulated given its data, so the kernel is compared with an "
                f"independent sampler: {sampler!r}."
            )
            print(note)
        every = list(target.sites.values())
        states = [before, *_advance(transition, every, before, rng)]
        # A kernel may carry along sites that are not its own.
        sites = [s for s in every if s in sites or np.any(states[-1][s.name] != before[s.name])]
        densities = _local_densities(target, sites, states)
    faults += _faults(sites, states, densities, rng)
    if faults:
        raise AssertionError("\n".join([f"{kernel!r} fails.", *faults, note]).strip())


def _advance(
    transition: Transition, sites: Sequence[Site], before: Values, rng: np.random.Generator
) -> list[Values]:
    """Each start after one step, and after all. A group's starts share one warmed-up chain."""
    groups, starts = next(iter(before.values())).shape[:2]
    origins = [{name: x[k, -1] for name, x in before.items()} for k in range(groups)]
    state = State(chain_keys(rng, groups), *prepare(transition, origins, Program), {})
    chains = Chains(transition, state, Recording(sites), 1, place_chains(), Program, longest=STEPS)
    warmup, ends = Warmup(chains, None), []
    while not warmup.finished:
        warmup.advance(warmup.chunks)
    state, room = chains.state, chains.room(STEPS)
    for k in range(starts):
        chains.restart(state._replace(values={name: x[:, k] for name, x in before.items()}))
        chains.draw(room, 0, STEPS)
        ends.append({name: x[:, [0, -1]] for name, x in room.sites.items()})
    return [
        before | {name: np.stack([end[name][:, step] for end in ends], 1) for name in ends[0]}
        for step in (0, 1)
    ]


def _local_densities(target: Target, sites: Sequence[Site], states: list[Values]) -> list[Values]:
    """In each state, each site's log conditional density, up to a constant."""

    def local(values: Values) -> Values:
        return {site.name: target.touching([site.name]).log_density(values) for site in sites}

    program = Program(lambda state: jax.lax.map(jax.vmap(local), state), states[0])
    return [jax.tree.map(np.asarray, program(state)) for state in states]


def _faults(
    sites: Sequence[Site], states: list[Values], densities: list[Values], rng: np.random.Generator
) -> list[str]:
    faults, drifts = [], []
    for name in (site.name for site in sites if site.free_size):
        values = np.stack([state[name].reshape(*state[name].shape[:2], -1) for state in states])
        local = np.stack([density[name] for density in densities])
        if np.any(np.isfinite(local[0]) & ~(local[1:] > -np.inf)):
            faults.append(f"`{name}` is moved to where the posterior density is zero or NaN.")
            continue
        if (stuck := _stuck(values)).any():
            part = "" if stuck.all() else f", in {stuck.sum()} of its {len(stuck)} elements"
            faults.append(f"`{name}` never moves{part}.")
        for column in rng.permutation(values.shape[-1])[:MAX_ELEMENTS]:
            place = (
                np.unravel_index(column, states[0][name].shape[2:]) if values.shape[-1] > 1 else ()
            )
            element = f"element [{', '.join(map(str, place))}]" if place else "it"
            centre, spread = _drifts(values[..., column])
            drifts += [
                (centre, name, f"the centre of {element}"),
                (spread, name, f"the spread of {element}"),
            ]
        drifts.append((_drifts(local)[0], name, "its log density"))
    # Each drift is the larger of two, and may have either sign.
    limit = -scipy.special.stdtrit(GROUPS - 1, FALSE_ALARMS / (4 * max(len(drifts), 1)))
    worst = {name: (z, what) for z, name, what in sorted(drifts, key=lambda d: abs(d[0]))}
    return faults + [
        f"The posterior of `{name}` is not left invariant: {what} {'rises' if z > 0 else 'falls'} "
        f"by {abs(z):.1f} standard errors."
        for name, (z, what) in sorted(worst.items(), key=lambda item: -abs(item[1][0]))
        if abs(z) > limit
    ]


def _stuck(values: np.ndarray) -> np.ndarray:
    """The elements that the posterior leaves uncertain, and that moved by no more than rounding."""
    low, high = np.quantile(values[0], [0.01, 0.99], axis=(0, 1))
    return (high > low) & np.all(
        np.isclose(values[1:], values[0], 1e-13, 1e-13 * (high - low)), (0, 1, 2)
    )


def _drifts(x: Floats) -> tuple[float, float]:
    """From `(states, groups, starts)`: how ranks, and their distance from the middle, change."""
    finite = np.nan_to_num(x.astype(float), nan=0, posinf=1e300, neginf=-1e300)
    knots = np.unique(np.quantile(finite, np.linspace(0, 1, 101), method="nearest"))
    # Differences within rounding are no evidence, as under a density that is constant.
    knots = knots[np.append(True, np.diff(knots) > 1e-12 * abs(knots[1:]))]
    ranks = np.interp(finite, knots, np.linspace(-1, 1, len(knots)))
    result = []
    for statistic in (ranks, ranks**2):
        changes = (statistic[1:] - statistic[0]).mean(-1)
        scores = changes.mean(-1) / (changes.std(-1, ddof=1) / GROUPS**0.5 + 1e-9)
        result.append(float(scores[np.argmax(abs(scores))]))
    return result[0], result[1]
