"""Labels in JSON. Text, integers and the like stand for themselves; others are `[tag, ...]`.

This is part of the file format: add tags, and never change one.
"""

import datetime
import math
from decimal import Decimal
from typing import Any


def encode(label: Any) -> Any:
    """A label of a type that has no tag is kept as its text."""
    if label is None or type(label) in (bool, int, str):
        return label
    import pandas as pd

    match label:
        case float():
            return label if math.isfinite(label) else ["float", repr(float(label))]
        case tuple():
            return ["tuple", *map(encode, label)]
        case bytes():
            return ["bytes", label.hex()]
        case Decimal():
            return ["decimal", str(label)]
        case pd.Timestamp():
            return ["timestamp", label.isoformat(), _zone(label)]
        case datetime.datetime():
            return ["datetime", label.isoformat(), _zone(label)]
        case datetime.date():
            return ["date", label.isoformat()]
        case datetime.time():
            return ["time", label.isoformat()]
        case datetime.timedelta():
            return ["duration", str(pd.Timedelta(label))]
        case pd.Period():
            return ["period", label.ordinal, label.freqstr]
        case pd.Interval():
            return ["interval", encode(label.left), encode(label.right), label.closed]
    return encode(label.item()) if getattr(label, "shape", None) == () else str(label)


def decode(stored: Any) -> Any:
    if not isinstance(stored, list):
        return stored
    import pandas as pd

    match stored:
        case ["float", text]:
            return float(text)
        case ["tuple", *items]:
            return tuple(map(decode, items))
        case ["bytes", digits]:
            return bytes.fromhex(digits)
        case ["decimal", text]:
            return Decimal(text)
        case ["timestamp" | "datetime" as tag, text, zone]:
            moment = pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
            return moment if tag == "timestamp" else moment.to_pydatetime()
        case ["date", text]:
            return datetime.date.fromisoformat(text)
        case ["time", text]:
            return datetime.time.fromisoformat(text)
        case ["duration", text]:
            return pd.Timedelta(text)
        case ["period", ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["interval", left, right, closed]:
            return pd.Interval(decode(left), decode(right), closed)
    raise ValueError(f"{stored!r} is no label")


def _zone(moment: datetime.datetime) -> str | None:
    """The name of its time zone. One without a name is an offset, which the text holds."""
    return getattr(moment.tzinfo, "key", None) or getattr(moment.tzinfo, "zone", None)
