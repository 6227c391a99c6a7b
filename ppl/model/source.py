"""Places in the user's code, for messages."""

import linecache
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jax.extend import source_info_util

for library in (Path(__file__).parents[1], Path(np.__file__).parent):
    source_info_util.register_exclusion(str(library) + os.sep)


@dataclass(frozen=True)
class Source:
    """A stack recorded by JAX. Finding the user's line in it waits until a message needs it."""

    info: Any

    @classmethod
    def here(cls) -> "Source":
        return cls(source_info_util.current())

    def __str__(self) -> str:
        """The user's line on a line of its own, or nothing if it is unknown."""
        found = re.match(r"(.+?):(\d+)[: ]", source_info_util.summarize(self.info))
        return show_line(found[1], int(found[2])) if found else ""


def show_line(path: str, line: int) -> str:
    return f"\n  {Path(path).name}:{line}    {linecache.getline(path, line).strip()}".rstrip()
