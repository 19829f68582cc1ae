"""Time a row: check that the contenders agree, then let them take turns and keep each one's best."""

import math
from collections.abc import Mapping
from contextlib import suppress

from bench import worker
from bench.process import Process, WorkerError
from bench.results import Result, disagreement
from bench.row import Row

FIRST_CALL_BAR = 2


def measure(row: Row, processes: Mapping[str, Process], rounds: int, seconds: float) -> Result:
    """Time the contenders whose library has a process. One that fails gets an error in place of a time."""
    contenders = {name: processes[case.library] for name, case in row.cases.items() if case.library in processes}
    result = Result(
        row.name, row.table, subject=row.subject, rivals=row.rivals, bar=row.bar, contenders=tuple(contenders)
    )

    result.first_call_bar = FIRST_CALL_BAR if row.compiles else None

    outputs = {}
    for name, process in contenders.items():
        try:
            outputs[name], result.first_call_seconds[name] = process.call(worker.prepare, row.name, name)
        except WorkerError as error:
            result.errors[name] = str(error)

    # A peer is the reference whenever there is one.
    reference = min(outputs, key=lambda name: (row.cases[name].library == "eagercy", name == row.subject), default=None)
    for name, output in outputs.items():
        if name != reference and (problem := disagreement(output, outputs[reference], row.tolerance)):
            result.errors[name] = f"disagrees with {reference}: {problem}"

    order, had_quiet_turn = list(contenders), set()
    for _ in range(rounds):
        for name in order:
            if name in result.errors:
                continue
            try:
                best, quiet = contenders[name].call(worker.take_turn, name, seconds)
            except WorkerError as error:
                result.errors[name] = str(error)
                result.values.pop(name, None)
                continue
            result.values[name] = min(1e6 * best, result.values.get(name, math.inf))
            if quiet:
                had_quiet_turn.add(name)
        order = order[1:] + order[:1]
    result.disturbed = [name for name in result.values if name not in had_quiet_turn]

    for name in result.values:
        with suppress(WorkerError):
            contenders[name].call(worker.release)
    return result
