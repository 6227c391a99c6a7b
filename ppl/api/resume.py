"""Taking a run to its end, as a fit that can be continued."""

import warnings
from dataclasses import replace
from functools import partial

from ppl import storage
from ppl.api import spelling
from ppl.api.checkpoint import Checkpoint
from ppl.api.clock import Clock
from ppl.api.identity import identify
from ppl.api.model import Model
from ppl.api.restore import check_same, gather, restore
from ppl.api.rounding import rounding_complaints
from ppl.api.run import Run, scope
from ppl.api.settings import Settings
from ppl.api.snapshot import Snapshot, as_state, from_state
from ppl.arrays import Values
from ppl.errors import ConvergenceWarning, ModelError, check_count
from ppl.inference import Kernel, stopping
from ppl.inference.diagnostics import MAX_RHAT, Diagnosis
from ppl.inference.placement import Devices, place_chains
from ppl.inference.recording import Draws
from ppl.results.files import PlanText
from ppl.results.fit import Fit, Moments

PHASES = "plan", "compile", "warmup", "sample", "diagnostics"


def finish(run: Run, kernel: Kernel | None, devices: Devices) -> Fit:
    run.warm_up()
    with run.pace.stopping_on_interrupt():
        diagnosis = run.sample()
        complaints = _complaints(run, diagnosis)
    if run.pace.interrupted:
        stopped = f"Sampling was interrupted, and the fit holds the {run.drawn:,} draws a chain"
        complaints.insert(0, f"{stopped} so far. `fit.extend` continues it.")
    run.save(snapshot := run.snapshot(complaints=complaints))
    run.placement.poll(0)  # No process goes on to read the checkpoint before it is written.
    if complaints:
        warnings.warn("\n".join(complaints), ConvergenceWarning, stacklevel=3)
    fit = replace(
        _as_fit(snapshot, run.draws, run.model),
        plan=run.plan,
        timings=run.clock.seconds,
        resume=partial(resume, kernel=kernel, devices=devices),
    )
    run.clock.switch("diagnostics")
    return fit


def resume(fit: Fit, draws: int, kernel: Kernel | None = None, devices: Devices = None) -> Fit:
    """A fit with so many more draws of the same chains: those that a longer run would have had."""
    clock, stored = Clock(*PHASES), from_state(fit.state)
    header = stored.header
    if fit.model is None:
        raise ModelError("To extend a stored fit, pass its model: `ppl.load(path, model)`.")
    if kernel is None and (text := header["origin"]["kernel"]):
        if not header["origin"]["built_in"]:
            raise ModelError(
                f"This fit cannot be extended, because {text} holds code or a distribution, and a "
                "file stores neither. Run with `checkpoint=`, and call `infer` with more `draws`."
            )
        kernel = spelling.rebuild(text)
    length = header["drawn"] + check_count("draws", draws)
    settings, placement = Settings(**header["settings"] | {"draws": length}), place_chains(devices)
    taken = Draws(stored.groups.get("watched", {}) | fit.draws, fit.sample_stats)
    with scope(settings, placement) as bar:
        run = Run(fit.model, settings, placement, clock, bar)
        run.use(kernel)
        restore(run, stored._replace(draws=[taken]), "The fit")
        return finish(run, kernel, devices)


def open_checkpoint(path: storage.PathLike, model: Model | None = None) -> Fit:
    """The draws that a checkpoint holds. This needs none of its tuning, so any version can."""
    checkpoint = Checkpoint(path)
    if (snapshot := checkpoint.load()) is None or not snapshot.header["drawn"]:
        raise storage.FileError(f"{path} holds no draws yet. Run the same `infer` call again.")
    if model is not None:
        check_same(snapshot.header["origin"]["model"], identify(model), str(path))
    fit = _as_fit(snapshot, gather(snapshot.draws, snapshot.header["drawn"]), model)
    return fit if model else replace(fit, outline=checkpoint.outline())


def _complaints(run: Run, diagnosis: Diagnosis) -> list[str]:
    settings, chains, stats = run.settings, run.chains, run.chains.stats()
    rhat = diagnosis.chance_rhat(settings.chains) if settings.draws else MAX_RHAT
    draws, target = run.draws.sites, run.model.target
    found = stopping.complaints(target, draws, diagnosis, settings.ess, rhat, stats)
    for update, figures in zip(chains.updates, stats.values(), strict=True):
        update.review(figures["acceptance_rate"])
    found += dict.fromkeys(filter(None, run.doubts + [update.doubt for update in chains.updates]))
    if settings.dtype == "float32":
        latents = {name: x for name, x in draws.items() if name in target.sites}
        found += rounding_complaints(run.model, chains, latents, run.compiler)
    return found


def _as_fit(snapshot: Snapshot, draws: Draws, model: Model | None) -> Fit:
    header, settings = snapshot.header, snapshot.header["settings"]
    kept = {name: draws.sites[name] for name, how in settings["keep"].items() if how == "draws"}
    watched: Values = {name: x for name, x in draws.sites.items() if name not in kept}
    moments = {}
    for name, sums in snapshot.sums.items():
        means, variances = sums.moments(header["drawn"])
        moments[name] = Moments(means.mean(0), variances.mean(0) + means.var(0))
    complaints = header.get("complaints", ["The run had not finished, so it was not diagnosed."])
    return Fit(
        draws=kept,
        converged=not complaints,
        seed=settings["seed"],
        plan=PlanText(header["plan"]["text"], header["plan"]["repr"]),
        stats=header["stats"],
        timings=dict.fromkeys(PHASES, 0.0),
        model=model,
        moments=moments,
        sample_stats=draws.figures,
        state=as_state(header, snapshot.groups | {"watched": watched}),
        resume=resume,
        warnings=complaints,
    )
