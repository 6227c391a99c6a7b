"""The errors and warnings that users see."""

import difflib
from collections.abc import Collection, Iterable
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


def suggestion(name: object, known: Iterable[str]) -> str:
    """A question to end a message with, if `name` looks like a misspelling."""
    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.7)
    return f" Did you mean `{by_lower[close[0]]}`?" if close else ""


def check_names(names: Iterable[object], known: Collection[str], lack: str) -> None:
    """Refuse a name that is not `known`. `lack` opens the message: "The model has no site"."""
    for name in names:
        if not isinstance(name, str) or name not in known:
            options = quoted(known, most=20) or "none"
            raise ModelError(f"{lack} `{name}`; it has {options}.{suggestion(name, known)}")


def as_names(sites: str | Iterable[str]) -> list[str]:
    return [sites] if isinstance(sites, str) else list(sites)
