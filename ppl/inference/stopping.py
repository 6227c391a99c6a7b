"""How long to sample, and what to tell the user if the draws fall short."""

import math
from typing import Any

import numpy as np

from ppl.distributions import Flat
from ppl.errors import quoted
from ppl.hardware import FEW_CHAINS
from ppl.inference.diagnostics import MAX_RHAT, Diagnosis
from ppl.inference.labels import label_switching, switched_sites
from ppl.inference.transition import MAX_NAN_SHARE
from ppl.model.target import Target

DEFAULT_ESS = 1000
LEAST_ESS = 400  # Below this, R-hat and Monte Carlo errors are themselves unreliable.
MAX_GROWTH = 50
_IMPROPER = (
    "The posterior is probably improper, as when the data do not pin down a site with a flat "
    "prior. Give it a proper one."
)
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


class Growth:
    """A run of open length grows until it converges, spends its budget, or stops improving."""

    def __init__(self, chains: int, ess: float, longest: int) -> None:
        shortest = 100 if chains <= FEW_CHAINS else 25
        self.length = min(max(math.ceil(2.5 * ess / chains), shortest), longest)
        self._ess, self._budget = ess, min(MAX_GROWTH * max(self.length, 5 * shortest), longest)
        self._stalls, self._previous = 0, -1.0

    def grow(self, diagnosis: Diagnosis) -> bool:
        """Set a greater `length`, unless the run should end with the draws diagnosed."""
        # The screen may miss an element a little worse than those that it finds.
        wanted, least = self._ess * (1.1 if diagnosis.screened else 1), diagnosis.least_ess
        stalls = self._stalls + 1 if least <= min(1.5 * self._previous, self._ess / 10) else 0
        if not diagnosis.failing(wanted, MAX_RHAT) or self.length >= self._budget or stalls == 2:
            return False
        factor = np.clip(1.2 * wanted / max(least, 1), 1.5, 4)
        self.length = min(math.ceil(self.length * factor), self._budget)
        self._stalls, self._previous = stalls, least
        return True

    def position(self) -> dict[str, Any]:
        return {"length": self.length, "stalls": self._stalls, "previous": self._previous}

    def resume(self, position: dict[str, Any], drawn: int) -> None:
        self.length = max(position["length"], drawn)
        self._stalls, self._previous = position["stalls"], position["previous"]


def complaints(
    target: Target,
    draws: Draws,
    diagnosis: Diagnosis,
    ess: float,
    rhat: float,
    stats: dict[str, dict[str, float]],
) -> list[str]:
    """Each reason not to trust a fit, with what to try."""
    found = []
    flat = [t.name for t in target.terms if t.law and issubclass(t.law.family, Flat)]
    if failing := diagnosis.failing(ess, rhat):
        worst = max(diagnosis.rhat[name] for name in failing)
        least = min(diagnosis.ess[name] for name in failing)
        advice = _advice({name: draws[name] for name in failing}, least, worst, flat)
        found.append(
            f"{quoted(failing)} did not converge: bulk ESS {least:.0f} (at least {ess:.0f}), "
            f"R-hat {worst:.3f} (at most {rhat:.3f}). {advice}"
        )
    if lost := [name for name in flat if name in draws and _has_run_off(draws[name])]:
        found.append(f"{quoted(lost)} ran off towards infinity or zero. {_IMPROPER}")
    for label, figures in stats.items():
        for event, (share, message) in _EVENTS.items():
            if figures[event] > share * figures["steps"]:
                found.append(f"{label} {message.format(figures[event], figures['steps'])}")
    return found


def _advice(draws: Draws, ess: float, rhat: float, flat: list[str]) -> str:
    """For the sites that failed. Those in `flat` have an improper prior."""
    chains, length = next(iter(draws.values())).shape[:2]
    improper = [name for name in draws if name in flat and not _has_run_off(draws[name])]
    suspicion = (
        f" The prior of {quoted(improper)} is flat, so the posterior may be improper: if the "
        "draws drift without bound, give a proper prior."
    ) * bool(improper)
    if ess == 0:
        return "Their draws are too few to judge, never change, or are NaN."
    if switched := switched_sites(draws):
        return label_switching(switched)
    if rhat > 1.1:
        return (
            "The chains disagree. Look for several modes or sites that the data do not "
            f"identify; tighter priors, `init` or a longer `warmup` may help.{suspicion}"
        )
    if chains > FEW_CHAINS and length < 500:
        return "Short chains must forget their starts in warm-up: give a longer `warmup`."
    return "Take more `draws`, or write the model with less correlated sites."


def _has_run_off(draws: np.ndarray) -> bool:
    if draws.dtype.kind != "f":
        return False
    size, far = np.abs(draws[:, -1]), float(np.finfo(draws.dtype).max) ** 0.5
    return bool(np.any((size > far) | ((size > 0) & (size < 1 / far))))
