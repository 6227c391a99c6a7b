"""Planning and running a fit."""

import secrets
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from ppl.api.clock import Clock
from ppl.api.model import Model
from ppl.arrays import Values
from ppl.errors import ConvergenceWarning, ModelError, check_count, quoted
from ppl.hardware import Hardware
from ppl.inference import stopping
from ppl.inference.chains import Chains
from ppl.inference.diagnostics import MAX_RHAT, Origin, diagnose
from ppl.inference.kernels.base import Kernel
from ppl.inference.planner import plans
from ppl.inference.starts import start_chains, valid_or
from ppl.model.program import Program
from ppl.model.target import Site
from ppl.results.fit import Fit
from ppl.results.summary import Labels

ALWAYS_WATCHED = 20
"""Latents up to this size are diagnosed even if they are not kept: they often mix the slowest."""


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
    keep: str | Sequence[str] | None = None,
    init: Values | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Fit:
    """Sample the posterior, in float64 and on all CPU cores.

    Args:
        kernel: updates some or all of the sites. The rest get the automatic choice.
        draws: how many to store per chain, one every `thin` steps. By default, enough for R-hat to
            fall to 1.01 and every bulk ESS to reach `target_ess` (1,000).
        warmup: at least so many steps of adaptation per chain. By default, what the kernels want.
        keep: the latent and deterministic sites to store. By default, all.
        init: start values for some of the latents.
        seed: fixes the draws. By default it is fresh, and kept in `fit.seed`.

    If the draws cannot be trusted, `fit.converged` is false and a `ConvergenceWarning` says why.
    """
    clock = Clock("plan", "compile", "warmup", "sample", "diagnostics")
    from tqdm.auto import tqdm

    check_model(model)
    chains, thin = check_count("chains", chains), check_count("thin", thin)
    draws = None if draws is None else check_count("draws", draws)
    warmup = None if warmup is None else check_count("warmup", warmup, 0)
    seed = secrets.randbits(63) if seed is None else check_count("seed", seed, 0)
    if target_ess is not None and not 0 < target_ess < np.inf:
        raise ValueError(f"`target_ess` must be a positive number, not {target_ess!r}.")
    ess = target_ess or (stopping.LEAST_ESS if draws else stopping.DEFAULT_ESS)

    def compiler(function: Callable[..., Any], *examples: Any) -> Program:
        with clock.during("compile"):
            return Program(function, *examples)

    def draw(count: int) -> stopping.Draws:
        bar.total += chains * count
        with clock.during("sample"):
            return running.draw(count, bar.update)

    with (
        jax.enable_x64(True),
        Hardware(jax.default_backend(), chains).in_force(),
        tqdm(desc="planning", leave=False, disable=not progress) as bar,
    ):
        target, rng = model.target, np.random.default_rng(seed)
        kept, watched = _sites_to_record(model, keep)
        longest = draws or stopping.affordable_length(watched, chains, ess)
        starts = start_chains(target, init or {}, model.dataset.arrays(), chains, rng, compiler)
        doubts: list[str] = []
        places = starts
        for chosen in plans(target, kernel):
            transition = chosen.transition(target)
            with clock.during("warmup"):
                running = Chains(transition, places, watched, thin, rng, compiler)
                _restart(bar, "warm-up", chunks := running.warmup_chunks(warmup))
                succeeded = running.warm_up(chunks, bar.update)
            doubts += [update.doubt for update in transition.updates]
            if succeeded:
                break
            places = valid_or(target, running.places(), places, compiler)

        clock.switch("diagnostics")
        _restart(bar, "sampling", 0)
        settled = frozenset().union(*(update.settles for update in transition.updates))
        moving = [site for site in watched if site.name in target.sites and site.free_size]
        origins = {
            site.name: Origin(np.array([start[site.name] for start in starts]), site.varies)
            for site in moving
            if not (site.support.discrete and site.name in settled)
        }
        judge = partial(diagnose, must_leave=origins)
        if draws is None:
            values, diagnosis = stopping.sample_until_converged(draw, judge, chains, ess, longest)
        else:
            diagnosis = judge(values := draw(draws))

    stats, rhat = running.stats(), diagnosis.chance_rhat(chains) if draws else MAX_RHAT
    for update, figures in zip(transition.updates, stats.values(), strict=True):
        update.review(figures["acceptance_rate"])
    doubts = list(dict.fromkeys(filter(None, doubts + [u.doubt for u in transition.updates])))
    if complaints := stopping.complaints(values, diagnosis, ess, rhat, stats) + doubts:
        warnings.warn("\n".join(complaints), ConvergenceWarning, stacklevel=2)
    labels = {site.name: _labels(model, site) for site in kept}
    stored = {site.name: values[site.name] for site in kept}
    clock.switch("diagnostics")
    observed = {site.name: site.gaps.data for site in kept if site.gaps}
    return Fit(stored, labels, observed, not complaints, seed, chosen, stats, clock.seconds, model)


def check_model(model: Model) -> None:
    if not isinstance(model, Model):
        raise ModelError(f"Expected `ppl.Model(function, ...)` with its data, not {model!r}.")


def _restart(bar: Any, phase: str, total: int) -> None:
    bar.set_description(phase, refresh=False)
    bar.total = total
    bar.reset()


def _sites_to_record(
    model: Model, keep: str | Sequence[str] | None
) -> tuple[list[Site], list[Site]]:
    """The sites to return, and those together with the others that the diagnostics watch."""
    recorded, latents = model.traced.recorded, model.target.sites
    if isinstance(keep, dict):
        raise ModelError("`keep` takes a list of site names, not a dict.")
    names = set(recorded if keep is None else [keep] if isinstance(keep, str) else keep)
    if unknown := names - recorded.keys():
        raise ModelError(
            f"`keep` names {quoted(sorted(unknown))}; the model has {quoted(recorded, 20)}."
        )
    if keep is not None and not names:
        raise ModelError("`keep` names no site.")
    small = {name for name, site in latents.items() if site.value.size <= ALWAYS_WATCHED}
    watched = [site for name, site in recorded.items() if name in names or name in small]
    return [site for site in watched if site.name in names], watched


def _labels(model: Model, site: Site) -> Labels:
    coords, shape = model.dataset.coords, site.gaps.data.shape if site.gaps else site.shape
    dims = site.dims or ("",) * len(shape)
    return [coords.get(dim, range(size)) for dim, size in zip(dims, shape, strict=True)]
