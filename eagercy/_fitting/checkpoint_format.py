"""A tree of tensors as a safetensors file.

Version 1 keeps two entries in the file's metadata: `eagercy_format`, the version, and `eagercy_tree`, the nesting as
JSON. A node of that tree is one of

    {"tensor": name}, with "complex128": true if the stored float64 tensor has a last axis of real and imaginary parts
    {"value": a JSON number, string, boolean or null}
    {"list": nodes}
    {"tuple": nodes}, with "name" and "fields" for a named tuple
    {"dict": [[key, node], ...]}, where a key is a string or an integer

A tensor's name is its path of keys joined by "/", with "~" appended until it is unique.
"""

from __future__ import annotations

import collections
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from eagercy._base.extras import require
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.dtype import as_dtype
from eagercy._ext.value.nest import is_nested
from eagercy._ext.value.tensor import host_array
from eagercy._ops.basic import constant
from eagercy._ops.variables import Variable
from eagercy.errors import DataLossError, UnimplementedError, _BadTypeError

_VERSION = 1
_DTYPES = {"BOOL": "bool", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64"}
_DTYPES |= {
    f"{letter}{bits}": f"{name}{bits}" for letter, name in [("I", "int"), ("U", "uint")] for bits in (8, 16, 32, 64)
}


def _encode(node: Any, path: str, arrays: dict[str, Any]) -> dict[str, Any]:
    def child(key: Any, value: Any) -> dict[str, Any]:
        if not isinstance(key, str | int):
            raise _BadTypeError(f"Cannot save the key {key!r} at '{path}': keys must be strings or integers")
        return _encode(value, f"{path}/{key}" if path else str(key), arrays)

    if node is None or type(node) in (bool, int, float, str):
        return {"value": node}
    if isinstance(node, Mapping):
        return {"dict": [[key, child(key, value)] for key, value in node.items()]}
    if is_nested(node):
        names = {"name": type(node).__name__, "fields": node._fields} if hasattr(node, "_fields") else {}
        return {"list" if isinstance(node, list) else "tuple": [child(*item) for item in enumerate(node)]} | names
    try:
        tensor = node._snapshot() if isinstance(node, Variable) else convert_to_tensor(node)
    except TypeError as error:
        raise _BadTypeError(f"Cannot save '{path}': {error}") from None
    if tensor.dtype == "string":
        raise _BadTypeError(f"Cannot save '{path}': safetensors files have no string dtype")
    name, array = path or "tensor", host_array(tensor)
    while name in arrays or name == "__metadata__":
        name += "~"
    if tensor.dtype == "complex128":
        arrays[name] = np.stack([array.real, array.imag], axis=-1)
        return {"tensor": name, "complex128": True}
    arrays[name] = array
    return {"tensor": name}


def _decode(node: dict[str, Any], arrays: dict[str, Any]) -> Any:
    if "value" in node:
        return node["value"]
    if "dict" in node:
        return {key: _decode(child, arrays) for key, child in node["dict"]}
    if "list" in node:
        return [_decode(child, arrays) for child in node["list"]]
    if "tuple" in node:
        items = tuple(_decode(child, arrays) for child in node["tuple"])
        return collections.namedtuple(node["name"], node["fields"], rename=True)(*items) if "fields" in node else items
    array = arrays[node["tensor"]]
    return constant(array.view(np.complex128).squeeze(-1) if node.get("complex128") else array)


def write(path: str, tree: Any) -> None:
    """Replace the file in one step, so that a failure at any point leaves the old one whole."""
    arrays: dict[str, Any] = {}
    metadata = {"eagercy_format": str(_VERSION), "eagercy_tree": json.dumps(_encode(tree, "", arrays))}
    content = require("safetensors.numpy", "checkpoint").save(arrays, metadata)
    path = os.path.realpath(path)
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, f".eagercy-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if os.path.exists(path):
                os.chmod(temporary, os.stat(path).st_mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, path) from None
    finally:
        if os.path.exists(temporary):
            os.unlink(temporary)


def read(path: str) -> tuple[Any, bool]:
    """Return the tree and whether the file gave its nesting. A file from another tool is a flat dict by name."""
    safetensors = require("safetensors", "checkpoint")
    # One read gives one version of the file, even if it is being replaced.
    with open(path, "rb") as file:
        content = file.read()
    try:
        entries = safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        raise DataLossError(f"{path} is truncated, or is not a safetensors file: {error}") from None
    arrays = {}
    for name, entry in sorted(entries):
        if entry["dtype"] not in _DTYPES:
            raise UnimplementedError(f"'{name}' in {path} has dtype {entry['dtype']}, which eagercy lacks")
        dtype = as_dtype(_DTYPES[entry["dtype"]]).as_numpy_dtype
        arrays[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    # The library has checked the header, but returns its metadata only from a path.
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")]).get("__metadata__") or {}
    if "eagercy_format" not in metadata:
        return {name: constant(array) for name, array in arrays.items()}, False
    if metadata["eagercy_format"] != str(_VERSION):
        raise UnimplementedError(
            f"{path} has format version {metadata['eagercy_format']}, but this eagercy reads {_VERSION}; upgrade it"
        )
    try:
        return _decode(json.loads(metadata["eagercy_tree"]), arrays), True
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise DataLossError(f"The structure in {path} does not match its tensors: {error!r}") from None
