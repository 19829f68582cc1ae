"""Write docs/numpy-functions.md from the dispatch tables. With --check, fail instead if it is not up to date."""

import argparse
import collections
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from eagercy._numpy.functions import FUNCTIONS, on_tensors
from eagercy._numpy.ufunc_table import ASSOCIATIVE, CALLS, REDUCTIONS, SCANS, TRACKED_CALLS, TRACKED_REDUCTIONS

PAGE = Path(__file__).parent.parent / "docs" / "numpy-functions.md"
INTRODUCTION = """\
# NumPy's differentiable functions

Given a tracked or traced tensor, these run as ops and return tensors. [The guide to NumPy](numpy.md) has the
rules, and the few arguments that have no op. `tools/write_numpy_doc.py` writes this page.
"""
TITLES = {"numpy.lib.scimath": "numpy.emath"}


def section(title: str, functions: Iterable[Any]) -> str:
    """Return a heading and a paragraph of names."""
    names = ", ".join(f"`{name}`" for name in sorted({each.__name__ for each in functions}))
    return f"\n## {title}\n\n{textwrap.fill(names, 120)}\n"


def main() -> None:
    """Write or check the page."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("page", nargs="?", type=Path, default=PAGE)
    arguments = parser.parse_args()
    modules = collections.defaultdict(list)
    for function in filter(on_tensors, FUNCTIONS):
        modules[TITLES.get(function.__module__, function.__module__)].append(function)
    groups = {f"`{name}`": modules[name] for name in sorted(modules)} | {
        "Ufuncs, and their `outer`": [*CALLS, *TRACKED_CALLS],
        "`ufunc.reduce`": [*REDUCTIONS, *TRACKED_REDUCTIONS],
        "`ufunc.accumulate`": [*SCANS, *ASSOCIATIVE],
    }
    text = INTRODUCTION + "".join(section(title, functions) for title, functions in groups.items())
    if not arguments.check:
        arguments.page.write_text(text, encoding="utf-8", newline="\n")
    elif arguments.page.read_text(encoding="utf-8") != text:
        sys.exit(f"{arguments.page} is stale; run tools/write_numpy_doc.py")


if __name__ == "__main__":
    main()
