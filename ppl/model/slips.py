"""Our own message, at the user's line, for a slip in a function that is being traced."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax

from ppl.errors import ModelError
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
    except _NEEDS_CONCRETE as error:
        raise ModelError(
            f"Python or NumPy needs a concrete value here, and got a traced one.{_line(error)}\n"
            "On latents, use `jax.numpy`: `jnp.where` in place of `if`, and "
            "`jnp.asarray(table)[k]` to look one up. To compute a shape, a mask or a condition "
            "from data, use NumPy."
        ) from error
    except ModelError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        what = f"there is no key {error}" if isinstance(error, KeyError) else error
        raise ModelError(f"{failure}: {what}{_line(error)}{advice()}") from error


def _line(error: BaseException) -> str:
    """The innermost line of the traceback that is not in a library that tracing goes through."""
    libraries = {"contextlib", "jax", "numpy", "ppl", "scipy"}
    lines = [
        show_line(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in libraries
    ]
    return lines[-1] if lines else ""
