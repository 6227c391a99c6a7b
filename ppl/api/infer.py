"""Planning and running a fit."""

import secrets
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from ppl.api.clock import Clock
from ppl.api.model import Model
from ppl.arrays import Values, to_host
from ppl.errors import ConvergenceWarning, ModelError, check_count, quoted
from ppl.inference import stopping
from ppl.inference.chains import Chains
from ppl.inference.diagnostics import MAX_RHAT, Diagnosis, diagnose
from ppl.inference.kernels.base import Kernel
from ppl.inference.planner import plans
from ppl.inference.starts import check_start, find_start
from ppl.inference.transition import Compiler
from ppl.keys import as_key, key_data
from ppl.model.program import Program
from ppl.model.target import Site
from ppl.results.fit import Fit
from ppl.results.summary import Labels

ALWAYS_WATCHED = 20
"""Latents up to this size are diagnosed even if they are not kept: they often mix the slowest."""


def plan(model: Model, kernel: Kernel | None = None) -> Kernel:
    """The kernel that `infer` would start with. Printed, it shows each block and the reason."""
    with jax.enable_x64(True):
        chosen = next(plans(model.target, kernel))
        chosen.transition(model.target)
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
    from tqdm.auto import tqdm

    clock = Clock("plan", "compile", "warmup", "sample", "diagnostics")
    chains, thin = check_count("chains", chains), check_count("thin", thin)
    draws = None if draws is None else check_count("draws", draws)
    warmup = None if warmup is None else check_count("warmup", warmup, 0)
    seed = secrets.randbits(63) if seed is None else check_count("seed", seed, 0)
    if target_ess is not None and not 0 < target_ess < np.inf:
        raise ValueError(f"`target_ess` must be a positive number, not {target_ess!r}.")

    def compiler(function: Callable[..., Any], *examples: Any) -> Program:
        with clock.during("compile"):
            return Program(function, *examples)

    with (
        jax.enable_x64(True),
        tqdm(desc="planning", unit="", leave=False, disable=not progress) as bar,
    ):
        target, seeds = model.target, np.random.SeedSequence(seed)
        kept, watched = _sites_to_record(model, keep)
        starts = _starts(model, init or {}, chains, seeds.spawn(1)[0], compiler)
        doubts: list[str] = []
        for chosen in plans(target, kernel):
            transition = chosen.transition(target)
            with clock.during("warmup"):
                running = Chains(transition, starts, watched, thin, seeds.spawn(1)[0], compiler)
                doubts += [update.doubt for update in transition.updates if update.doubt]
                bar.set_description("warm-up", refresh=False)
                bar.reset(chunks := running.warmup_chunks(warmup))
                if running.warm_up(chunks, bar.update):
                    break

        def draw(count: int) -> dict[str, np.ndarray]:
            bar.total += chains * count
            with clock.during("sample"):
                return running.draw(count, bar.update)

        def judge(values: dict[str, np.ndarray]) -> Diagnosis:
            latents = {name for name, site in target.sites.items() if site.free_size}
            return diagnose(values, values.keys() - latents)

        clock.switch("diagnostics")
        bar.set_description("sampling", refresh=False)
        bar.reset(0)
        bar.total = 0
        if draws is None:
            ess, rhat = target_ess or stopping.DEFAULT_ESS, MAX_RHAT
            values, diagnosis = stopping.sample_until_converged(draw, judge, chains, ess)
        else:
            diagnosis = judge(values := draw(draws))
            ess, rhat = target_ess or stopping.LEAST_ESS, diagnosis.chance_rhat(chains)

    stats = running.stats()
    if complaints := stopping.complaints(diagnosis, ess, rhat, stats) + doubts:
        warnings.warn("\n".join(complaints), ConvergenceWarning, stacklevel=2)
    labels = {site.name: _labels(model, site) for site in kept}
    clock.switch("diagnostics")
    stored = {site.name: values[site.name] for site in kept}
    return Fit(stored, labels, not complaints, seed, chosen, stats, clock.seconds)


def _sites_to_record(
    model: Model, keep: str | Sequence[str] | None
) -> tuple[list[Site], list[Site]]:
    """The sites to return, and those together with the others that the diagnostics watch."""
    recorded, latents = model.traced.recorded, model.target.sites
    names = set(recorded if keep is None else [keep] if isinstance(keep, str) else keep)
    if unknown := names - recorded.keys():
        raise ModelError(
            f"`keep` names {quoted(sorted(unknown))}; the model has {quoted(recorded, 20)}."
        )
    if keep is not None and not names:
        raise ModelError("`keep` names no site.")
    small = {name for name, site in latents.items() if site.value.size <= ALWAYS_WATCHED}
    watched = [site for name, site in recorded.items() if name in names | small]
    return [site for site in watched if site.name in names], watched


def _starts(
    model: Model, init: Values, chains: int, seed: np.random.SeedSequence, compiler: Compiler
) -> list[Values]:
    target = model.target
    given = target.conform(init)
    keys = key_data(np.random.default_rng(seed), chains)

    def search(key: Any, given: Values) -> Any:
        return find_start(as_key(key), target, given)

    program, starts = compiler(search, keys[0], given), []
    for key in keys:
        values, terms = to_host(program(key, given))
        check_start(target, terms, given, model.dataset.arrays())
        starts.append(values)
    return starts


def _labels(model: Model, site: Site) -> Labels:
    dims = site.dims or ("",) * len(site.shape)
    return [
        model.dataset.coords.get(dim, range(size))
        for dim, size in zip(dims, site.shape, strict=True)
    ]
