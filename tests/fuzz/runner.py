"""Run calls in child processes, so that a crash or a hang ends one call and not the run."""

import collections
import faulthandler
import mmap
import os
import random
import re
import resource
import signal
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np

from tests.fuzz import answers, arrays, entries, objects, ops

TARGETS = {
    "ops": (ops.op_call, 35),
    "functions": (entries.public_function, 19),
    "members": (entries.member, 5),
    "objects": (objects.member_call, 3),
    "numpy": (entries.numpy_function, 3),
    "ndarray": (entries.array_call, 6),
    "arrays": (arrays.function_call, 7),
    "conversion": (entries.conversion, 6),
    "attributes": (entries.attributes, 5),
    "indexing": (entries.indexing, 8),
    "einsum": (entries.einsum, 2),
    "devices": (entries.device, 2),
    "keys": (entries.cache_key, 3),
    "answers": (answers.answer, 7),
    "dlpack": (entries.dlpack, 2),
}
CPU_SECONDS, WALL_SECONDS = 10, 120
# What a child may allocate, and how far one call may raise its peak.
HEADROOM, MAX_GROWTH = 1 << 30, 900 << 20
BATCH = 20_000
REFUSED, ACCEPTED, FAULT = 1, 2, 3


class Run:
    """Call number `i` depends on the seed and on `i` alone, so any call can be made again by itself."""

    def __init__(self, seed, calls, first=0, targets=TARGETS):
        self.seed, self.first, self.targets = seed, first, targets
        self.wheel = [name for name, (_, weight) in targets.items() for _ in range(weight)]
        self.outcomes = mmap.mmap(-1, calls)  # One byte for each call, shared with the children.
        self.reported = set()

    def target(self, place):
        return self.wheel[(self.first + place) * 7919 % len(self.wheel)]

    def call(self, place):
        return self.targets[self.target(place)][0](random.Random(self.seed << 40 | self.first + place))

    def report(self, place, kind, details=""):
        """Print a fault, unless it is much like an earlier one."""
        self.outcomes[place] = FAULT
        call = self.call(place)
        key = call.label, re.sub(r"[(\[].*|\d+", "", kind)[:60]
        if key not in self.reported:
            self.reported.add(key)
            print(f"FAULT at --seed {self.seed} --first {self.first + place}: {kind}\n  {call}\n{details}", flush=True)

    def work(self, places):
        """The body of a child."""
        ignored = []
        sys.unraisablehook = lambda event: ignored.append(event.exc_value)
        faulthandler.register(signal.SIGPROF, all_threads=False, chain=True)
        limit_memory()
        for place in places:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            signal.alarm(WALL_SECONDS)
            call, before = self.call(place), peak_memory()
            try:
                outcome = ACCEPTED if call.run() else REFUSED
                assert not ignored, f"An exception was ignored: {ignored.pop()!r}"
                assert outcome == ACCEPTED or peak_memory() - before < MAX_GROWTH, "It filled memory before it failed"
                self.outcomes[place] = outcome
            except Exception as error:
                frames = "".join(traceback.format_tb((error.__context__ or error).__traceback__)[-2:])
                self.report(place, f"{type(error).__name__}: {error!s:.300}", frames)

    def finish(self):
        """Make every call, and return how many there were of each target and outcome."""
        place, end = 0, len(self.outcomes)
        while place < end:
            stop = min(place + BATCH, end)
            status = in_child(self.work, range(place, stop))
            place = self.outcomes.find(b"\0", place, stop)
            if place >= 0:
                hung = status in (-signal.SIGPROF, -signal.SIGALRM)
                self.report(place, "A hang" if hung else f"A crash with status {status}")
            place = stop if place < 0 else place + 1
        return collections.Counter((self.target(place), self.outcomes[place]) for place in range(end))


def in_child(function, *args):
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        try:
            function(*args)
        except BaseException:
            traceback.print_exc()
            os._exit(2)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def limit_memory():
    """AddressSanitizer cannot run under a limit on addresses, so `make sanitize` gives it one of its own."""
    if "ASAN_OPTIONS" not in os.environ and sys.platform == "linux":
        used = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + HEADROOM, resource.getrlimit(resource.RLIMIT_AS)[1]))


def silence_warnings():
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
