"""The options of a run, checked, and what they ask to have recorded."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl import hardware
from ppl.errors import ModelError, check_count, quoted
from ppl.hardware import gigabytes
from ppl.inference import stopping
from ppl.inference.recording import Recording
from ppl.model.tracing import Traced

ALWAYS_WATCHED = 20
"""Latents up to this size are diagnosed even if they are not kept: they often mix the slowest."""
OPEN_BYTES = 4e9
"""The most that a run of open length stores."""
WARNED_SHARE, REFUSED_SHARE = 0.5, 0.8  # Of the machine's memory.
Keep = str | Sequence[str] | Mapping[str, str] | None


@dataclass
class Settings:
    chains: int
    draws: int | None
    warmup: int | None
    target_ess: float | None
    thin: int
    keep: dict[str, str]
    """For each site that the fit holds: "draws" or "moments"."""
    seed: int | None
    dtype: str
    progress: bool

    def __post_init__(self) -> None:
        for name, least in {"chains": 1, "thin": 1, "draws": 1, "warmup": 0, "seed": 0}.items():
            if (value := getattr(self, name)) is not None or name in ("chains", "thin"):
                setattr(self, name, check_count(name, value, least))
        if (ess := self.target_ess) is not None and not 0 < ess < np.inf:
            raise ValueError(f"`target_ess` must be a positive number, not {ess!r}.")
        self.target_ess, self.progress = ess and float(ess), bool(self.progress)
        self.dtype = _precision(self.dtype)

    @property
    def ess(self) -> float:
        return self.target_ess or (stopping.LEAST_ESS if self.draws else stopping.DEFAULT_ESS)

    def recording(self, traced: Traced) -> Recording:
        """The kept sites, and the others that the diagnostics watch."""
        latents = traced.target.sites.items()
        watched = self.keep.keys() | {n for n, s in latents if s.value.size <= ALWAYS_WATCHED}
        summed = frozenset(name for name, kept in self.keep.items() if kept == "moments")
        return Recording([site for n, site in traced.recorded.items() if n in watched], summed)

    def longest(self, recording: Recording) -> int:
        """The most draws that a chain may take. A run whose draws cannot fit is refused."""
        sizes = recording.bytes_per_draw()
        each, memory = max(self.chains * sum(sizes.values()), 1), hardware.memory()
        draws = self.draws or math.ceil(self.ess / self.chains)
        # Growing a run copies its draws, so for a moment they are held twice.
        limit = REFUSED_SHARE * memory if self.draws else min(OPEN_BYTES, memory / 3)
        if (needed := each * draws) > min(limit, WARNED_SHARE * memory):
            largest = max(recording.sites, key=lambda site: sizes[site.name])
            room = f"this machine has {gigabytes(memory)}"
            room = room if self.draws else f"a run without `draws` may take {gigabytes(limit)}"
            message = (
                f"Storing {self.chains * draws:,} draws would take {gigabytes(needed)}, mostly for "
                f"`{largest.name}`, and {room}. Name fewer sites in `keep`, use `keep="
                f"{ {largest.name: 'moments'} }`, or set fewer `draws` with a larger `thin`."
            )
            if needed > limit:
                raise ModelError(f"{message}{largest.source}")
            warnings.warn(message, stacklevel=4)
        return self.draws or int(limit // each)


def kept_sites(traced: Traced, keep: Keep) -> dict[str, str]:
    """A list names all that is kept. A mapping names the exceptions to keeping every draw."""
    recorded = traced.recorded
    if keep is None or isinstance(keep, Mapping):
        wanted = dict.fromkeys(recorded, "draws") | dict(keep or {})
    else:
        wanted = dict.fromkeys([keep] if isinstance(keep, str) else keep, "draws")
    if unknown := [name for name in wanted if name not in recorded]:
        raise ModelError(f"`keep` names {quoted(unknown)}; the model has {quoted(recorded, 20)}.")
    for name, kept in wanted.items():
        if kept not in ("draws", "moments", "nothing"):
            raise ModelError(
                f"`keep` maps `{name}` to {kept!r}. It takes 'draws', 'moments' or 'nothing'."
            )
    chosen = {name: wanted[name] for name in recorded if wanted.get(name, "nothing") != "nothing"}
    if keep is not None and not chosen:
        raise ModelError("`keep` names no site.")
    return chosen


def _precision(dtype: Any) -> str:
    for name in ("float64", "float32"):
        if np.dtype(name) == dtype if not isinstance(dtype, str) else name == dtype:
            return name
    raise ValueError(f"`dtype` must be 'float64' or 'float32', not {dtype!r}.")
