"""Our own message, at the user's line, for a slip in a function that is being traced."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax

from ppl import distributions
from ppl.errors import ModelError, quoted, suggestion
from ppl.model.primitives import sample
from ppl.model.source import show_line

_NEEDS_CONCRETE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.NonConcreteBooleanIndexError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
)


@contextmanager
def explained(failure: str, advice: Callable[[], str] = str) -> Iterator[None]:
    """Turn what a user's function raises into a `ModelError`, which may open with `failure`."""
    try:
        yield
    except ModelError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        # NumPy wraps the error of assigning a traced value to one of its arrays.
        if isinstance(error, _NEEDS_CONCRETE) or isinstance(error.__cause__, _NEEDS_CONCRETE):
            raise ModelError(
                f"Python or NumPy needs a concrete value here, and got a traced one.{_line(error)}"
                "\nOn latents, use `jax.numpy`: `jnp.where` in place of `if`, `x.at[k].set(v)` to "
                "assign, and `jnp.asarray(table)[k]` to look one up. To compute a shape, a mask "
                "or a condition from data, use NumPy. Pass pandas columns to `ppl.Model`."
            ) from error
        what = f"there is no key {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{failure}: {what}{_line(error)}{_usage(error)}{advice()}") from error


def _usage(error: Exception) -> str:
    """The right spelling, where it may be another library's that was used."""
    if isinstance(error, AttributeError) and error.obj is distributions:
        return (guess := suggestion(error.name, distributions.__all__)) and f"\n{guess.strip()}"
    called = re.match(r"(\w+)(\.__init__)?\(\) (got|missing|takes)", str(error))
    ours = {name: getattr(distributions, name) for name in distributions.__all__}
    if function := called and (ours | {"sample": sample}).get(called[1]):
        return f"\n`{function.__name__}` takes {quoted(inspect.signature(function).parameters)}."
    return ""


def _line(error: BaseException) -> str:
    """The innermost line of the traceback that is not in a library that tracing goes through."""
    libraries = {"contextlib", "jax", "numpy", "pandas", "polars", "ppl", "scipy"}
    lines = [
        show_line(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries
    ]
    return lines[-1] if lines else ""
