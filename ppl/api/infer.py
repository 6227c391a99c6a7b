"""Planning and running a fit."""

import secrets
import zlib
from dataclasses import asdict
from typing import Any

import jax
import numpy as np

from ppl import storage
from ppl.api import spelling
from ppl.api.checkpoint import Checkpoint
from ppl.api.clock import Clock
from ppl.api.identity import digest_arrays
from ppl.api.model import Model
from ppl.api.restore import check_same, restore
from ppl.api.resume import PHASES, finish
from ppl.api.run import Run, scope
from ppl.api.settings import Keep, Settings, kept_sites
from ppl.api.snapshot import Snapshot
from ppl.arrays import Values
from ppl.errors import ModelError
from ppl.inference.kernels.base import Kernel, check_kernel_type
from ppl.inference.placement import Devices, Placement, place_chains
from ppl.inference.planner import plans
from ppl.results.fit import Fit

FIXED_BY_CHECKPOINT = "chains", "warmup", "thin", "keep", "seed", "dtype", "kernel", "init"


def plan(model: Model, kernel: Kernel | None = None) -> Kernel:
    """The kernel that `infer` would start with. Printed, it shows each block and the reason."""
    check_model(model)
    with jax.enable_x64(True):
        chosen = next(plans(model.target, kernel))
        chosen.transition(model.target)  # A kernel that cannot apply says so now.
        return chosen


def infer(
    model: Model,
    kernel: Kernel | None = None,
    *,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    target_ess: float | None = None,
    thin: int = 1,
    keep: Keep = None,
    init: Values | None = None,
    seed: int | None = None,
    progress: bool = True,
    devices: Devices = None,
    dtype: Any = "float64",
    checkpoint: storage.PathLike | None = None,
) -> Fit:
    """Sample the posterior.

    Args:
        kernel: updates some or all of the sites. The rest get the automatic choice.
        draws: how many to store per chain, one every `thin` steps. By default, enough for R-hat to
            fall to 1.01 and every bulk ESS to reach `target_ess` (1,000).
        warmup: at least so many steps of adaptation per chain. By default, what the kernels want.
        keep: the latent and deterministic sites to store; by default, all. A dict maps sites to
            "moments" (a mean and variance, in `fit.moments`) or "nothing", and stores the others.
        init: start values for some of the latents.
        seed: fixes the draws. By default it is fresh, and kept in `fit.seed`.
        devices: JAX devices to share the chains among, or a platform's name. By default, all those
            of JAX's default platform. One CPU device uses all cores.
        dtype: "float64" or "float32". A run for which float32 is too coarse is warned of.
        checkpoint: a file to keep the run in. The same call, made again, carries on from it.

    If the draws cannot be trusted, `fit.converged` is false and a `ConvergenceWarning` says why.
    Ctrl-C during sampling returns the draws so far.
    """
    clock = Clock(*PHASES)
    check_model(model)
    if kernel is not None:
        check_kernel_type(kernel)
    settings = Settings(chains, draws, warmup, target_ess, thin, {}, seed, dtype, progress)
    placement, store = place_chains(devices), None if checkpoint is None else Checkpoint(checkpoint)
    stored = store.load() if store else None
    if settings.seed is None:
        settings.seed = stored.header["settings"]["seed"] if stored else _fresh_seed(placement)

    with scope(settings, placement) as bar:
        settings.keep = kept_sites(model.traced, keep)
        run = Run(model, settings, placement, clock, bar)
        run.origin |= {
            "kernel": kernel and repr(kernel),
            "built_in": kernel is None or spelling.can_rebuild(kernel),
            "init": digest_arrays(model.target.conform(init or {})),
        }
        run.checkpoint = store
        run.use(kernel)
        _check_processes_agree(run, stored)
        if stored:
            _check_same_call(run, stored, source := f"The checkpoint {checkpoint}")
            restore(run, stored, source)
        else:
            run.start(init or {})
        return finish(run, kernel, devices)


def check_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise ModelError(f"Expected `ppl.Model(function, ...)` with its data, not {model!r}.")


def _fresh_seed(placement: Placement) -> int:
    high, low = placement.poll(secrets.randbits(31), secrets.randbits(32))[0].tolist()
    return high << 32 | low


def _check_same_call(run: Run, stored: Snapshot, source: str) -> None:
    check_same(stored.header["origin"]["model"], run.origin["model"], source)
    before, now = stored.header["settings"] | stored.header["origin"], asdict(run.settings)
    for name in FIXED_BY_CHECKPOINT:
        if before[name] != (now | run.origin)[name]:
            was = "other values" if name == "init" else repr(before[name])
            raise ModelError(
                f"{source} was made with {was} for `{name}`, and is left as it is. Give the same, "
                "or another path."
            )
    if (drawn := stored.header["drawn"]) > (run.settings.draws or drawn):
        raise ModelError(f"{source} already holds {drawn:,} draws a chain, more than `draws`.")


def _check_processes_agree(run: Run, stored: Snapshot | None) -> None:
    """Otherwise they would mix the chains of different posteriors, or wait for each other."""
    settings = asdict(run.settings) | {"progress": None}
    call = settings, run.origin, run.checkpoint is None, stored and stored.header["chunk"]
    if np.ptp(run.placement.poll(zlib.crc32(repr(call).encode()))):
        raise ModelError(
            "Every process must call `infer` with the same model, data and options, under the same "
            "versions, and must see the same checkpoint file."
        )
