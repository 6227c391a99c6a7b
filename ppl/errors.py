"""The errors and warnings that users see."""

from collections.abc import Iterable
from numbers import Integral


class ModelError(ValueError):
    """The model or its data cannot be right as written."""


class NotConjugateError(ModelError):
    """A closed-form conditional was asked for, and none could be proved."""


class ConvergenceWarning(UserWarning):
    """The draws may not represent the posterior."""


def quoted(names: Iterable[object], most: int = 8) -> str:
    """Names as they appear in messages: `a`, `b` and 3 more."""
    shown = [f"`{name}`" for name in names]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, not {value!r}.")
    return int(value)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
