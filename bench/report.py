"""Show results as text, Markdown or JSON."""

import dataclasses
import json
import os
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from bench import libraries
from bench.results import Result

TITLES = {
    "eager": "Eager, µs per call",
    "traced": "Traced functions, µs per call",
    "batches": "Jacobians, per-example gradients and ensembles, µs per call",
    "layers": "The ways to call one 2×2 matmul, µs per call",
    "ufunc": "The arctangent from NumPy or the C library as a custom op, and as a built-in op, µs per call",
    "stages": "One custom op at each stage, µs per call",
    "async": "Parsing in Python beside large kernels, µs per run",
    "footprint": "Footprint",
    "sweep": "Size sweep (the number is the elements of one operand), µs per call",
    "loops": "Loops, eager, traced and compiled, µs per run",
    "unchanged": "Unchanged NumPy code: eagercy's value and gradient, and the others' value alone, µs per run",
    "programs": "Whole programs, µs per run",
}


def machine(used: Iterable[str]) -> dict:
    """Describe the hardware and the libraries in use."""
    cpu = platform.processor() or platform.machine()
    with suppress(OSError):
        if model := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            cpu = model[1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = {"python": platform.python_version()} | {name: version(name) for name in used}
    return {"cpu": cpu, "cores": cores, "versions": versions, "absent": [n for n in libraries.NAMES if n not in used]}


def version(library: str) -> str:
    for distribution in (library, f"{library}-cpu"):
        with suppress(metadata.PackageNotFoundError):
            return metadata.version(distribution)
    return "(checkout)"


def number(value: float | None) -> str:
    """Give three significant digits, or all the whole ones."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def target(result: Result) -> str:
    if result.limit is not None:
        return f"≤ {result.limit:g}"
    return "" if result.bar is None else f"{result.bar:.2g}"


def first_calls(result: Result) -> list[str]:
    """Give the seconds of eagercy's first compiled call and of `jax.jit`'s, tracing included."""
    if result.first_calls:
        return list(map(number, result.first_calls))
    is_program = result.table == "programs" and "jax.jit" in result.values
    return ["", number(result.first_call_seconds["jax.jit"]) if is_program else ""]


def entry(result: Result, contender: str) -> str:
    if contender in result.errors:
        return "failed"
    return number(result.values.get(contender)) + "?" * (contender in result.disturbed)


def cells(results: Sequence[Result]) -> list[list[str]]:
    """Lay out one table, header first, without its empty columns."""
    # The fullest row sets the order of the columns.
    fullest_first = sorted(results, key=lambda r: -len(r.contenders))
    names = list(dict.fromkeys(name for r in fullest_first for name in r.contenders))
    lines = [["row", *names, "first call, s", "jax.jit's, s", "rival", "ratio", "bar", "verdict"]]
    for r in results:
        label = r.name if r.unit == "µs" else f"{r.name}, {r.unit}"
        values = [entry(r, name) for name in names]
        summary = [r.rival or "", number(r.ratio), target(r), r.verdict or ""]
        lines.append([label, *values, *first_calls(r), *summary])
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*columns, strict=True)]


def text_table(lines: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return ["  ".join([label.ljust(first), *map(str.rjust, rest, widths)]).rstrip() for label, *rest in lines]


def markdown_table(lines: list[list[str]]) -> list[str]:
    rule = ["---", *["---:"] * (len(lines[0]) - 1)]
    return [f"| {' | '.join(line)} |" for line in (lines[0], rule, *lines[1:])]


def render(results: Sequence[Result], host: dict, *, markdown: bool = False) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in host["versions"].items())
    out = [f"{host['cpu']}, {host['cores']} cores; {versions}."]
    if host["absent"]:
        out.append(f"Not run: {', '.join(host['absent'])}.")
    out.append("A ratio is the time of the fastest rival that ran, divided by eagercy's.")
    for table in dict.fromkeys(r.table for r in results):
        lines = cells([r for r in results if r.table == table])
        if markdown:
            out += ["", f"### {TITLES[table]}", "", *markdown_table(lines)]
        else:
            out += ["", TITLES[table], *text_table(lines)]

    notes = [f"{r.name} failed in {name}: {error}" for r in results for name, error in r.errors.items()]
    notes += [
        "wheel_size needs `make wheel` first."
        for r in results
        if r.name == "wheel_size" and not r.values and "eagercy" not in host["absent"]
    ]
    if disturbed := [r.name for r in results if r.disturbed]:
        notes.append(f"A time marked ? was short of cores in every round. Repeat with `--rows {','.join(disturbed)}`.")
    if judged := [r for r in results if r.verdict]:
        short = [r.name for r in judged if r.verdict != "met"]
        notes.append(f"{len(judged) - len(short)} of {len(judged)} bars met.")
        if short:
            notes.append(f"Not met: {', '.join(short)}.")
    return "\n".join([*out, "", *(f"- {note}" for note in notes)]).rstrip() + "\n"


def as_json(results: Sequence[Result], host: dict) -> str:
    rows = [dataclasses.asdict(r) | {"rival": r.rival, "ratio": r.ratio, "verdict": r.verdict} for r in results]
    return json.dumps({"machine": host, "rows": rows}, indent=2) + "\n"
