"""`save` and `load`."""

import os
from typing import Any

from eagercy._ext.dispatch.thread import Suspension
from eagercy._fitting import checkpoint_format
from eagercy._fitting.decoding import decode
from eagercy._fitting.encoding import encode
from eagercy._fitting.restoring import Restore
from eagercy.errors import DataLossError


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """Write nested tensors, arrays, variables, generators, modules and plain values to a safetensors file, atomically.

    Of a module, an optimizer or any other object, the variables and generators are saved, each once. One that cannot
    be saved is an error.

    The search goes into any object's attributes and slots, deques, bound methods, partials and closures. It does not
    follow globals, loggers, threads or a `weakref.ref`. A dataclass or namespace that holds a variable, and is not
    inside a module, has its plain fields saved too. A variable or generator that is only in a set, or under a key that
    is not a string or an integer, raises `TypeError`.

    The data goes to a temporary file beside the target, which is synced and then renamed.

    >>> ec.save("run.safetensors", {"w": ec.Variable([1.0, 2.0]), "epoch": 3})
    >>> ec.load("run.safetensors")["epoch"]
    3
    """
    with Suspension(recording=True):
        checkpoint_format.write(os.fspath(path), *encode(tree))


def load(path: str | os.PathLike[str], into: Any = None) -> Any:
    """Return the tree in a safetensors file, with tensors for its arrays and variables and dicts for its objects.

    `into` is a tree like the saved one, whose variables and generators get the saved values. If any is missing from
    the file or differs in shape or dtype, or the file has more of them below the top level, nothing is assigned.

    `into` may leave out top-level entries, and outside modules None skips an entry. Any one path to a shared variable
    restores it. It is an `InvalidArgumentError` if `into` has no variable, has a tensor in a variable's place, or uses
    one variable where the file has two different values.

    >>> ec.save("weights.safetensors", {"w": ec.Variable([1.0, 2.0])})
    >>> w = ec.Variable([0.0, 0.0])
    >>> _ = ec.load("weights.safetensors", into={"w": w})
    >>> w.tolist()
    [1.0, 2.0]
    """
    path = os.fspath(path)
    contents = checkpoint_format.read(path)
    try:
        tree, root = decode(contents)
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise DataLossError(f"The structure in {path} does not match its tensors: {error!r}") from None
    if into is not None:
        Restore(path, contents.version).run(into, root, bool(contents.arrays))
    return tree
