"""Write docs/ops.md from the registry. With --check, fail instead if the page is not up to date."""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import eagercy as ec

PAGE = Path(__file__).parent.parent / "docs" / "ops.md"
INTRODUCTION = """\
# Ops

These are the built-in ops, as `list_ops()` and `op_def(name)` give them. Each runs by name, and the public functions
are made of them. Those whose names start with an underscore are internal, may change, and are left out.
`tools/write_ops_doc.py` writes this page.

```python
import eagercy as ec

a = ec.constant([[1.0, 2.0]])
assert ec.execute("MatMul", a, a, transpose_b=True).numpy() == 5
assert ec.raw_ops.MatMul(a=a, b=a, transpose_b=True).numpy() == 5
```

| Notation | Meaning |
| --- | --- |
| `x: T` | A tensor whose dtype is the attribute `T`, which is inferred from the inputs |
| `values: N * T` | A list of tensors of one dtype |
| `axis: Tidx?` | An input that may be left out |
| `real(T)`, `complex(T)` | The real or complex dtype of the same precision |
| `{index}`, `{floating}`, `{inexact}` | int32 and int64; the floats; the floats and the complex dtypes |
| `{real}`, `{numeric}` | Integers and floats; those and the complex dtypes |

The last column says what happens when a [derivative](gradients.md) reaches the op. A *rule* gives both modes, the
outputs of a *constant* op have no derivative, and *error* raises `LookupError`. Some ops have a way of their own:
*variable* links the result to the variable, and *inline* lets the tapes record the ops inside. A *stateful* op runs on
every call of a traced function, in program order.

| Op | Inputs | Outputs | Attributes | Derivative |
| --- | --- | --- | --- | --- |
"""
OWN_WAYS = {"ReadVariableOp": "variable", "EagerPyFunc": "inline"}


def declarations(items: Iterable[Any]) -> str:
    """Return one cell. The repr of a declaration is its text in quotes."""
    return ", ".join(f"`{repr(item)[1:-1]}`" for item in items)


def row(definition: Any) -> str:
    """Return one op's line."""
    derivative = "constant" if not definition.differentiable else "error" if definition._rule is None else "rule"
    cells = [
        f"`{definition.name}`" + " (stateful)" * definition.stateful,
        *map(declarations, (definition.inputs, definition.outputs, definition.attrs)),
        OWN_WAYS.get(definition.name, derivative),
    ]
    return f"| {' | '.join(cells)} |\n"


def main() -> None:
    """Write or check the page."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("page", nargs="?", type=Path, default=PAGE)
    arguments = parser.parse_args()
    text = INTRODUCTION + "".join(row(ec.op_def(name)) for name in ec.list_ops() if not name.startswith("_"))
    if not arguments.check:
        arguments.page.write_text(text, encoding="utf-8", newline="\n")
    elif arguments.page.read_text(encoding="utf-8") != text:
        sys.exit(f"{arguments.page} is stale; run tools/write_ops_doc.py")


if __name__ == "__main__":
    main()
