"""What a library costs apart from its speed: memory on the tape, time to import, and size."""

import importlib
import mmap
import subprocess
import sys
from collections.abc import Callable, Collection
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from bench.process import Process, WorkerError
from bench.results import Result

ROOT = Path(__file__).resolve().parent.parent
MULTIPLIES = 100_000


@dataclass(frozen=True)
class Footprint:
    """A row that is read once per library. `read` gives None where there is nothing to measure."""

    name: str
    unit: str
    limit: float
    libraries: tuple[str, ...]
    read: Callable[[str], float | None]

    def measure(self, libraries: Collection[str]) -> Result:
        contenders = tuple(library for library in self.libraries if library in libraries)
        result = Result(self.name, "footprint", self.unit, limit=self.limit, contenders=contenders)
        for library in contenders:
            try:
                if (value := self.read(library)) is not None:
                    result.values[library] = value
            except WorkerError as error:
                result.errors[library] = str(error)
        return result


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def record_multiplies(library: str) -> float:
    """Return the growth of resident memory per scalar multiply, with both operands tracked."""
    lib = importlib.import_module(library)
    with nullcontext() if library == "torch" else lib.GradientTape() as tape:
        if library == "torch":
            x = lib.tensor(1.0, requires_grad=True)
        else:
            x = lib.constant(1.0)
            tape.watch(x)
        y = x * x
        before = resident_bytes()
        for _ in range(MULTIPLIES):
            y = y * x
        grown = resident_bytes() - before
    # TensorFlow's backward pass over so long a chain takes many seconds, so its tape goes unchecked.
    if library != "tensorflow":
        slope = float(lib.autograd.grad(y, x)[0] if library == "torch" else tape.gradient(y, x))
        if slope != MULTIPLIES + 2:
            raise ValueError(f"the gradient is {slope}, not {MULTIPLIES + 2}: some ops were not recorded")
    return grown / MULTIPLIES


def tape_bytes(library: str) -> float | None:
    if sys.platform != "linux":
        return None
    # A fresh process has no freed memory for the tape to grow into unseen.
    with closing(Process()) as process:
        return process.call(record_multiplies, library)


def import_milliseconds(library: str) -> float:
    """Return the best of several imports after NumPy's. A library that takes seconds gets fewer tries."""
    code = f"import numpy, time; t = time.perf_counter(); import {library}; print(time.perf_counter() - t)"
    times: list[float] = []
    while len(times) < 9 and sum(times) < 1.5:
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        if done.returncode:
            raise WorkerError(done.stderr.strip().rpartition("\n")[2] or f"ended with status {done.returncode}")
        times.append(float(done.stdout.split()[-1]))
    return 1e3 * min(times)


def wheel_megabytes(library: str) -> float | None:
    """Return the size of the wheel that `make wheel` built last."""
    wheels = [path for folder in ("wheelhouse", "dist") for path in (ROOT / folder).glob(f"{library}-*.whl")]
    return max(wheels, key=lambda path: path.stat().st_mtime).stat().st_size / 1e6 if wheels else None


ROWS = [
    Footprint("tape_bytes", "bytes", 200, ("eagercy", "torch", "tensorflow"), tape_bytes),
    Footprint("import_time", "ms", 40, ("eagercy", "torch", "tensorflow", "jax", "autograd"), import_milliseconds),
    Footprint("wheel_size", "MB", 5, ("eagercy",), wheel_megabytes),
]
