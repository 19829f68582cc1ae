"""Time eagercy beside whichever peers are installed. Run it with nothing else busy on the machine."""

import argparse
import os
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

from bench import catalog, harness, libraries, plot, report
from bench.footprint import Footprint
from bench.process import Process
from bench.results import Result

# Rounds, and the seconds of one contender's turn in a round.
EFFORT = {"sweep": (3, 0.03), "loops": (7, 0.3), "programs": (7, 0.3)}
USUAL_EFFORT = (5, 0.06)


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="main (the default), sweep, programs, unchanged or all")
    add("-r", "--rows", type=comma_list, default=[], help="names or shell patterns, from any suite: add,'fn_*'")
    add("-l", "--libraries", type=comma_list, help=f"some of {','.join(libraries.NAMES)} (default: all installed)")
    add("--rounds", type=int, help="turns for each library in each row")
    add("--seconds", type=float, help="the length of one turn")
    add("--json", nargs="?", const="-", metavar="FILE", help="write JSON to FILE, or in place of the tables")
    add("--markdown", nargs="?", const="-", metavar="FILE", help="the same for Markdown")
    add("--plot", type=Path, default="build/sweep.png", metavar="FILE", help="the sweep's plot (default: %(default)s)")
    add("--check", action="store_true", help="exit with status 1 when a bar is missed, as after a failed row")
    add("--list", action="store_true", help="list the chosen rows and stop")
    args = parser.parse_args(argv)

    if unknown := set(args.suites) - {*catalog.SUITES, "all"}:
        parser.error(f"no suite is called {min(unknown)!r}; choose from {', '.join(catalog.SUITES)} and all")
    everywhere = "all" in args.suites or (not args.suites and (args.rows or args.list))
    try:
        args.rows = catalog.select(catalog.SUITES if everywhere else args.suites or ["main"], args.rows)
    except ValueError as error:
        parser.error(str(error))
    installed = libraries.installed()
    args.libraries = args.libraries or installed
    if missing := set(args.libraries) - set(installed):
        parser.error(f"{min(missing)!r} is not among the installed libraries: {', '.join(installed)}")
    if any(value is not None and not 0 < value < float("inf") for value in (args.rounds, args.seconds)):
        parser.error("--rounds and --seconds must be positive")
    for file in (args.json, args.markdown):
        if file and (Path(file).is_dir() or not Path(file).parent.is_dir()):
            parser.error(f"cannot write a file at {file}")
    return args


def run(args: argparse.Namespace) -> list[Result]:
    # These hold NumPy to an old kernel. The workers inherit this environment.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}

    results = []
    with ExitStack() as stack:
        processes = {name: stack.enter_context(closing(Process())) for name in args.libraries}
        start = time.perf_counter()
        for i, row in enumerate(args.rows, 1):
            print(f"[{i}/{len(args.rows)}, {time.perf_counter() - start:.0f} s] {row.name}", file=sys.stderr)
            if isinstance(row, Footprint):
                result = row.measure(args.libraries)
            else:
                rounds, seconds = EFFORT.get(row.table, USUAL_EFFORT)
                result = harness.measure(row, processes, args.rounds or rounds, args.seconds or seconds)
            if result.contenders:
                results.append(result)
    return results


def main(argv: list[str] | None = None) -> int:
    args = parse(argv)
    if args.list:
        print(*(row.name for row in args.rows), sep="\n")
        return 0

    results, host = run(args), report.machine(args.libraries)
    if "-" not in (args.json, args.markdown):
        print(report.render(results, host), end="")
    for file, text in (
        (args.json, report.as_json(results, host)),
        (args.markdown, report.render(results, host, markdown=True)),
    ):
        if file == "-":
            print(text, end="")
        elif file:
            Path(file).write_text(text, encoding="utf-8")
    if any(r.table == "sweep" for r in results):
        try:
            plot.draw(results, host, args.plot)
            print(f"The plot is in {args.plot}", file=sys.stderr)
        except ImportError:
            print("No plot: it needs matplotlib, which the bench extra installs", file=sys.stderr)
    return int(any(r.errors or (args.check and r.verdict == "missed") for r in results))


if __name__ == "__main__":
    sys.exit(main())
