"""Time and memory as a program grows tenfold. `python -m bench.growth [--largest N] [CASE ...]`, on Linux.

Each size runs in a new process. Times are CPU time, and memory is the rise in the peak of resident memory.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable

import eagercy as ec

X = ec.constant(1.0, "float64")


def repeated(step: Callable[[ec.Tensor], ec.Tensor], n: int) -> Callable[[ec.Tensor], ec.Tensor]:
    def run(y: ec.Tensor) -> ec.Tensor:
        for _ in range(n):
            y = step(y)
        return y

    return run


@ec.custom_gradient
def closes_over_output(x):
    y = ec.tanh(x)
    return y, lambda g: g * (1 - y * y)


def tape_length(n: int) -> None:
    ec.grad(repeated(lambda y: y * X, n))(X)


def second_order(n: int) -> None:
    ec.grad(ec.grad(repeated(ec.sin, n)))(X)


def forward_under_tape(n: int) -> None:
    ec.grad(lambda x: ec.jvp(repeated(ec.tanh, n), [x], [X])[1])(X)


def python_rules(n: int) -> None:
    ec.grad(repeated(closes_over_output, n))(X)


def source_count(n: int) -> None:
    variables = [ec.Variable(X) for _ in range(n)]
    with ec.GradientTape() as tape:
        total = sum(variable * variable for variable in variables)
    tape.gradient(total, variables)


def target_count(n: int) -> None:
    with ec.GradientTape() as tape:
        tape.watch(X)
        targets = [X * X for _ in range(n)]
    tape.gradient(targets, X)


def list_length(n: int) -> None:
    def run(x: ec.Tensor) -> ec.Tensor:
        return ec.add_n(ec.unstack(ec.concat(ec.split(ec.stack([x] * n), n), 0)))

    ec.grad(run)(X)


def rows_read(n: int) -> None:
    ec.grad(lambda x: sum(x[i] for i in range(n)))(ec.ones([n], "float64"))


def rows_iterated(n: int) -> None:
    ec.grad(sum)(ec.ones([n], "float64"))


def rows_gathered(n: int) -> None:
    ec.grad(lambda x: sum(ec.gather(x, i) for i in range(n)))(ec.ones([n], "float64"))


def graph_size(n: int) -> None:
    traced = ec.function(repeated(ec.sin, n))
    traced(X)
    ec.grad(traced)(X)


def graph_with_tape(n: int) -> None:
    ec.function(ec.grad(repeated(ec.sin, n)))(X)


def graph_with_rules(n: int) -> None:
    ec.grad(ec.function(repeated(closes_over_output, n)))(X)


def graph_inputs(n: int) -> None:
    ec.grad(ec.function(ec.add_n))([X * 1 for _ in range(n)])


def loop_turns(n: int) -> None:
    ec.function(ec.grad(lambda x: ec.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, ec.sin(y)), (0, x))[1]))(X)


def scan_length(n: int) -> None:
    ec.function(ec.grad(lambda x: ec.reduce_sum(ec.scan(lambda a, b: ec.sin(a + b), x))))(ec.ones([n], "float64"))


def queue_length(n: int) -> None:
    with ec.runtime.Executor(is_async=True):
        repeated(ec.sin, n)(X).numpy()


# The largest size of each case.
CASES = {
    tape_length: 10**7,
    second_order: 10**6,
    forward_under_tape: 10**6,
    python_rules: 10**6,
    source_count: 10**6,
    target_count: 10**6,
    list_length: 10**6,
    rows_read: 10**6,
    rows_iterated: 10**6,
    rows_gathered: 10**6,
    graph_size: 10**5,
    graph_with_tape: 10**5,
    graph_with_rules: 10**4,
    graph_inputs: 10**5,
    loop_turns: 10**6,
    scan_length: 10**5,
    queue_length: 10**5,
}


def measure(name: str, n: int) -> None:
    """Print the seconds and the bytes that a case takes."""
    import resource  # Windows lacks it, and the tests use the cases there too.

    case = globals()[name]
    case(10)
    peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    case(n)
    seconds = time.process_time() - start
    print(json.dumps([seconds, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak)]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(case.__name__ for case in CASES))
    parser.add_argument("--largest", type=int, default=10**7, help="a cap on the sizes")
    options = parser.parse_args()
    print("| Case | Size | Seconds | MB | Time, against a tenth of the size | Memory, likewise |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    for case, size in CASES.items():
        if options.cases and case.__name__ not in options.cases:
            continue
        size = min(size, options.largest)
        calls = [f"from bench.growth import measure; measure({case.__name__!r}, {n})" for n in (size // 10, size)]
        small, large = (json.loads(subprocess.check_output([sys.executable, "-c", call])) for call in calls)
        ratios = " | ".join(f"{b / a:.1f}" if a else "-" for a, b in zip(small, large, strict=True))
        print(f"| `{case.__name__}` | {size:,} | {large[0]:.2f} | {large[1] / 1e6:.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
