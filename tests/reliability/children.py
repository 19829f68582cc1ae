"""Run a test in a process of its own, where a crash is only a failure and no other test has left anything behind."""

import ast
import faulthandler
import functools
import importlib
import mmap
import os
import sys
import threading
import warnings
from pathlib import Path

import pytest

from tests.scripts import ROOT, run_script

real_memory = pytest.mark.skipif(
    sys.platform != "linux" or "EAGERCY_SANITIZE" in os.environ, reason="needs Linux and the ordinary allocator"
)


def isolated(test):
    """Decorate a test whose arguments are literals."""

    @functools.wraps(test)
    def run(**arguments):
        run_script(__file__, ROOT, test.__module__, test.__name__, repr(arguments))

    return run


def memory_bytes():
    """Return the sizes of the address space and of its resident part."""
    return [int(pages) * mmap.PAGESIZE for pages in Path("/proc/self/statm").read_text().split()[:2]]


if __name__ == "__main__":
    faulthandler.enable()
    module, name, arguments = sys.argv[1:]
    test = getattr(importlib.import_module(module), name).__wrapped__
    warnings.simplefilter("error")
    unseen = []
    sys.unraisablehook = threading.excepthook = lambda report: unseen.append(repr(report))
    test(**ast.literal_eval(arguments))
    assert not unseen, unseen[:3]
