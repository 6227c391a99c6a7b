"""Opening a saved fit."""

from dataclasses import replace

from ppl.api.infer import check_model
from ppl.api.journal import is_journal
from ppl.api.model import Model
from ppl.api.resume import open_checkpoint, resume
from ppl.results import files
from ppl.results.fit import Fit, Moments
from ppl.results.identity import check_identity
from ppl.storage import PathLike


def load(path: PathLike, model: Model | None = None) -> Fit:
    """The fit that `Fit.save` wrote, or a checkpoint's draws so far. No code in a file is run.

    `extend`, `predict` and `loo` need `model`, which must be the fitted one, with its data. Raises
    `FileError` for a damaged file, or one from a newer version.
    """
    if model is not None:
        check_model(model)
    if is_journal(path):
        return open_checkpoint(path, model)
    fields = files.read(path)
    fields["moments"] = {name: Moments(*pair) for name, pair in fields["moments"].items()}
    fit = Fit(**fields, resume=resume if fields["state"] else None)
    if model is None:
        return fit
    if fit.identity:
        check_identity(model, fit, fit.identity)
    return replace(fit, model=model, outline=None)  # type: ignore[arg-type]
