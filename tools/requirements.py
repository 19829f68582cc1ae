"""Print what one extra of pyproject.toml needs, or "build" for the build itself, leaving out eagercy."""

import re
import sys
import tomllib
from pathlib import Path


def expand(name: str, extras: dict[str, list[str]]) -> list[str]:
    """List an extra's requirements, following its references to other extras."""
    found = []
    for requirement in extras[name]:
        if own := re.fullmatch(r"eagercy\[(.*)\]", requirement):
            for other in own[1].split(","):
                found += expand(other.strip(), extras)
        else:
            found.append(requirement)
    return found


if __name__ == "__main__":
    config = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text(encoding="utf-8"))
    extras = {**config["project"]["optional-dependencies"], "build": config["build-system"]["requires"]}
    print(*expand(sys.argv[1], extras), sep="\n")
