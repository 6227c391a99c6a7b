"""Sites whose prior is a spike or a slab, or one of several spikes, as a discrete site chooses.

Given its value, such a site all but fixes the choice, and no kernel on it alone finds the spike.
Every chain would agree, on the slab.
"""

import numpy as np

from ppl.inference.conditionals.enumerated import is_finite
from ppl.inference.kernels.non_centred import Frame, frame_of
from ppl.model import graph
from ppl.model.target import Site, Target

SHARP = 20
"""The ratio of scales, or the fall in log density between locations, that makes a spike."""
STATES_TRIED = 8


def find_spikes(target: Target, names: list[str]) -> tuple[list[str], list[str]]:
    """Among the named sites: those that have a spike, and the discrete ones that choose it."""
    spiked, choosers = [], set()
    for name in names:
        if frame := frame_of(target, name):
            parents = target.select(frame.loc.reads | frame.scale.reads)
            finite = [site for site in parents if site.name in names and is_finite(site)]
            if finite and _contrast(frame, parents, finite) >= SHARP:
                spiked.append(name)
                choosers |= {site.name for site in finite}
    return spiked, [name for name in names if name in choosers]


def _contrast(frame: Frame, parents: list[Site], finite: list[Site]) -> float:
    """How sharply the choices' priors differ, at one arbitrary point. This only picks a method."""

    def at(state: int) -> tuple[np.ndarray, ...]:
        point = {s: np.linspace(0.3, 0.9, s.value.size).reshape(s.shape) for s in parents}
        point |= {site: np.ones(site.shape) for site in parents if site.support.discrete}
        for site in finite:
            low, high = (bound.value for bound in site.support.bounds)
            point[site] = np.broadcast_to(np.minimum(low + state, high), site.shape)
        changes = {site.value: graph.constant(x, site.value.dtype) for site, x in point.items()}
        return np.broadcast_arrays(*(var.value for var in graph.substitute(frame, changes)))

    with np.errstate(all="ignore"):
        locs, scales = np.stack([at(state) for state in range(STATES_TRIED)], axis=1)
        gaps = np.diff(np.sort(locs, 0), axis=0).max(0) / scales.max(0)
        return float(np.nanmax([scales.max(0) / scales.min(0), gaps**2 / 2], initial=1))
