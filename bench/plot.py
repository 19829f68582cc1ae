"""Draw the size sweep."""

from collections.abc import Sequence
from pathlib import Path

from bench.results import Result
from bench.rows import sweep

# The work in one call on n float32 elements: bytes read and written, or floating-point operations.
WORK = {
    "add": lambda n: 12 * n,
    "tanh": lambda n: 8 * n,
    "sum": lambda n: 4 * n,
    "matmul": lambda n: 2 * n**1.5,
    "copy": lambda n: 8 * n,
}


def rates(results: Sequence[Result], op: str, library: str) -> dict[int, float]:
    """Map each measured size to billions of bytes, or of operations, per second."""
    times = {r.name: r.values[library] for r in results if library in r.values}
    return {n: WORK[op](n) / times[name] / 1e3 for n in sweep.SIZES if (name := sweep.name(op, n)) in times}


def draw(results: Sequence[Result], host: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 7), layout="constrained")
    figure.suptitle(f"float32 throughput, higher is better ({host['cpu']}, {host['cores']} cores)")
    copy = rates(results, "copy", "numpy")
    for axes, op in zip(figure.subplots(2, 2).flat, ("add", "tanh", "sum", "matmul"), strict=True):
        for i, library in enumerate(("eagercy", *sweep.PEERS)):
            if found := rates(results, op, library):
                style = {"linewidth": 2.5, "zorder": 3} if library == "eagercy" else {"linewidth": 1}
                axes.plot(list(found), list(found.values()), ".-", color=f"C{i}", label=library, **style)
        if copy and op != "matmul":
            label = f"copy, one core ({copy[max(copy)]:.0f} GB/s at the largest size)"
            axes.plot(list(copy), list(copy.values()), "k:", label=label)
        axes.set(title=op, xlabel="elements in one operand", ylabel="GFLOP/s" if op == "matmul" else "GB/s")
        if axes.lines:
            axes.set_xscale("log", base=2)
            axes.set_yscale("log")
            axes.grid(alpha=0.3)
    legend = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=6, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
