"""Call eagercy with odd arguments, and report each crash, hang, internal error and wrong result."""

import argparse
import gc
import sys

from tests.fuzz import corpus, runner


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first call, to repeat a fault")
    parser.add_argument("--only", nargs="+", choices=runner.TARGETS, default=runner.TARGETS, help="targets to call")
    options = parser.parse_args()
    if options.calls < 1:
        parser.error("--calls must be at least 1")
    runner.silence_warnings()
    corpus.valid_calls()
    gc.freeze()  # Or each collection in a child would walk, and so copy, all that has been imported.
    targets = {name: runner.TARGETS[name] for name in options.only}
    counts = runner.Run(options.seed, options.calls, options.first, targets).finish()
    print(f"{'':12}{'refused':>10}{'accepted':>10}{'faults':>10}")
    for name in targets:
        row = (counts[name, outcome] for outcome in (runner.REFUSED, runner.ACCEPTED, runner.FAULT))
        print(f"{name:12}" + "".join(f"{count:10}" for count in row))
    faults = sum(counts[name, runner.FAULT] for name in targets)
    print(f"{counts.total()} calls, {faults} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
