"""Device names, in full and in part."""

from __future__ import annotations

import re
from typing import NamedTuple

from eagercy.errors import InvalidArgumentError

_PATTERN = re.compile(
    r"(?:/job:(?P<job>[A-Za-z]\w*))?(?:/replica:(?P<replica>\d+))?(?:/task:(?P<task>\d+))?"
    r"(?:/(?:device:)?(?!(?:job|replica|task|device)\b)(?P<type>[A-Za-z]\w*)(?::(?P<index>\d+|\*))?)?/?",
    re.ASCII,
)


class Name(NamedTuple):
    """The parts of a device's name, with None for each that is left open."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    number: int | None = None

    def merged_with(self, outer: Name) -> Name:
        """Fill the open parts from `outer`. Its number means nothing for another type of device."""
        if self.type not in (None, outer.type):
            outer = outer._replace(number=0)
        return Name._make(theirs if ours is None else ours for ours, theirs in zip(self, outer, strict=True))

    def __str__(self) -> str:
        return f"/job:{self.job}/replica:{self.replica}/task:{self.task}/device:{self.type}:{self.number}"


HOST_NAME = Name("localhost", 0, 0, "CPU", 0)


def parse(text: object) -> Name:
    """Read a name such as `CPU:1`, `/cpu:0` or `/job:localhost/replica:0/task:0/device:CPU:1`."""
    if not isinstance(text, str):
        raise TypeError(f"A device name must be a string, not {text!r}")
    match = _PATTERN.fullmatch(text if text.startswith("/") else f"/{text}")
    if match is None:
        raise InvalidArgumentError(f"{text!r} is not a device name, such as 'CPU:0' or '{HOST_NAME}'")
    replica, task, number = (None if part in (None, "*") else int(part) for part in match.group(2, 3, 5))
    return Name(match["job"], replica, task, match["type"] and match["type"].upper(), number)
