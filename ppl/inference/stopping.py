"""How long to sample, and what to tell the user if the draws fall short."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ppl.errors import ModelError, quoted
from ppl.inference.diagnostics import MAX_RHAT, Diagnosis
from ppl.inference.labels import label_switching, switched_sites
from ppl.inference.transition import MAX_NAN_SHARE
from ppl.model.target import Site

DEFAULT_ESS = 1000
LEAST_ESS = 400  # Below this, R-hat and Monte Carlo errors are themselves unreliable.
MAX_GROWTH = 50
MAX_BYTES = 4 * 2**30
_EVENTS = {
    "divergences": (
        0.002,
        "diverged in {} of {} steps, so part of the posterior may be missed. Try writing group "
        "effects as `scale * z`, tighter priors, or a prior whose support states any hard limit.",
    ),
    "nan_proposals": (
        MAX_NAN_SHARE,
        "met a density that was NaN, or beyond floating-point accuracy, in {} of {} steps. Check "
        "for invalid parameters, such as a negative scale, and for data of extreme size.",
    ),
    "near_precision_limit": (
        0.002,
        "came close to the limit of floating point in {} of {} steps, so the posterior beyond it "
        "is missed. A scale may be piling up at zero: give it a prior with less mass there.",
    ),
}
"""For each count in a kernel's statistics: the share of steps that is too many, and the message."""
Draws = dict[str, np.ndarray]


def affordable_length(sites: Sequence[Site], chains: int, ess: float) -> int:
    """The most draws a chain may take in a run of open length."""
    size = chains * sum(site.value.size * site.value.dtype.itemsize for site in sites)
    if (needed := size * math.ceil(ess / chains)) > MAX_BYTES:
        largest = max(sites, key=lambda site: site.value.size)
        raise ModelError(
            f"Storing {ess:,.0f} draws would take {needed / 2**30:,.1f} GB, mostly for "
            f"`{largest.name}`. Choose sites with `keep`, or set `draws` to go ahead anyway."
            f"{largest.source}"
        )
    return MAX_BYTES // max(size, 1)


def sample_until_converged(
    draw: Callable[[int], Draws],
    diagnose: Callable[[Draws], Diagnosis],
    chains: int,
    ess: float,
    longest: int,
) -> tuple[Draws, Diagnosis]:
    """Grow a run geometrically until it converges, spends its budget, or stops improving."""
    length = min(max(math.ceil(2.5 * ess / chains), 100), longest)
    draws, budget = draw(length), min(MAX_GROWTH * max(length, 500), longest)
    stalls, previous = 0, -np.inf
    while True:
        diagnosis = diagnose(draws)
        # The screen may miss an element a little worse than those that it finds.
        wanted = ess * (1.1 if diagnosis.screened else 1)
        stalled = diagnosis.least_ess <= min(1.5 * previous, ess / 10)
        stalls = stalls + 1 if stalled else 0
        if not diagnosis.failing(wanted, MAX_RHAT) or length >= budget or stalls == 2:
            return draws, diagnosis
        growth = np.clip(1.2 * wanted / max(diagnosis.least_ess, 1), 1.5, 4)
        more = min(int(length * growth), budget) - length
        draws = {
            name: np.concatenate([draws.pop(name), x], axis=1) for name, x in draw(more).items()
        }
        length, previous = length + more, diagnosis.least_ess


def complaints(
    draws: Draws, diagnosis: Diagnosis, ess: float, rhat: float, stats: dict[str, dict[str, float]]
) -> list[str]:
    """Each reason not to trust a fit, with what to try."""
    found = []
    if failing := diagnosis.failing(ess, rhat):
        worst, least = (
            max(diagnosis.rhat[n] for n in failing),
            min(diagnosis.ess[n] for n in failing),
        )
        if least == 0:
            advice = "Their draws are too few to judge, never change, or are NaN."
        elif switched := switched_sites({name: draws[name] for name in failing}):
            advice = label_switching(switched)
        elif worst > 1.1:
            advice = (
                "The chains disagree. Look for several modes or sites that the data do not "
                "identify; tighter priors, `init` or a longer `warmup` may help."
            )
        else:
            advice = "Take more `draws`, or write the model with less correlated sites."
        found.append(
            f"{quoted(failing)} did not converge: bulk ESS {least:.0f} (at least {ess:.0f}), "
            f"R-hat {worst:.3f} (at most {rhat:.3f}). {advice}"
        )
    for label, figures in stats.items():
        for event, (share, message) in _EVENTS.items():
            if figures[event] > share * figures["steps"]:
                found.append(f"{label} {message.format(figures[event], figures['steps'])}")
    return found
