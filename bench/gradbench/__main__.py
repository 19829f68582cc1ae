"""Answer GradBench's messages, one JSON object a line, on standard input and output."""

import argparse
import importlib
import json
import sys
import time
import traceback
from typing import Any

import eagercy as ec

EVALS = ("ba", "det", "gmm", "ht", "kmeans", "llsq", "lse", "lstm", "ode", "particle", "saddle")


def functions_of(module: str) -> dict[str, Any]:
    if module not in EVALS:
        raise LookupError(f"There is no module {module!r}, only {', '.join(EVALS)}")
    return importlib.import_module(f"bench.gradbench.{module}").FUNCTIONS


def evaluate(module: str, function: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the output and the timings. The first call, which traces and compiles, is timed as "prepare"."""
    functions = functions_of(module)
    if function not in functions:
        raise LookupError(f"The module {module!r} has no function {function!r}, only {', '.join(functions)}")
    task, timings = functions[function](given), []

    def timed(name: str) -> Any:
        start = time.perf_counter_ns()
        result = task.run()
        timings.append({"name": name, "nanoseconds": time.perf_counter_ns() - start})
        return result

    result, runs, seconds = timed("prepare"), 0, 0.0
    while runs < given["min_runs"] or seconds < given["min_seconds"]:
        result = timed("evaluate")
        runs, seconds = runs + 1, seconds + timings[-1]["nanoseconds"] / 1e9
    return {"output": task.report(result), "timings": timings}


def respond(message: dict[str, Any]) -> dict[str, Any]:
    try:
        match message["kind"]:
            case "start":
                return {"tool": "eagercy"}
            case "define":
                functions_of(message["module"])
                return {"success": True}
            case "evaluate":
                return {"success": True, **evaluate(message["module"], message["function"], message["input"])}
            case _:
                return {}
    except Exception:
        return {"success": False, "error": traceback.format_exc()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gradbench", description=__doc__)
    parser.add_argument("--multithreaded", action="store_true", help="let large kernels use all the cores")
    if not parser.parse_args().multithreaded:
        ec.config.set_num_threads(1)
    for line in sys.stdin:
        message = json.loads(line)
        print(json.dumps({"id": message["id"], **respond(message)}), flush=True)


if __name__ == "__main__":
    main()
