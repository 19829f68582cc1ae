"""A checkpoint as a safetensors file.

The file's metadata has `eagercy_format`, the version, and `eagercy_tree`, the nesting as JSON. A node of that tree is

    {"tensor": name}, with "complex128": true if the stored float64 tensor has a last axis of real and imaginary parts
    {"value": a JSON number, string, boolean or null}
    {"list": nodes}
    {"tuple": nodes}, with "name" and "fields" for a named tuple
    {"dict": [[key, node], ...]}, where a key is a string or an integer
    {"object": an index into `eagercy_objects`}, from version 2

Version 1 writes a module as dicts, and a variable as a tensor, once for each path to it. Version 2 adds
`eagercy_objects`, a JSON list whose entries may refer to each other in circles. An entry is

    {"variable": a tensor node} or {"generator": the tensor node of its state}
    {"holder": [[key, index], ...]} for any object that leads to those. It has
        "hidden": true if `load` leaves it out of its result, since it only repeats what other paths lead to
        "owners": [[index or null, fingerprint or null], ...] for an optimizer: whose each entry of its "slots" is

It also adds `eagercy_checksum`, which `_checksum` defines. A tensor's name is its first path of keys joined by "/",
with "~" appended until it is unique.
"""

from __future__ import annotations

import json
import os
import zlib
from typing import Any, NamedTuple

import numpy as np

from eagercy._base.extras import require
from eagercy._ext.value.dtype import as_dtype
from eagercy.errors import DataLossError, UnimplementedError

_VERSIONS = ("1", "2")
_KEYS = ("eagercy_tree", "eagercy_objects", "eagercy_checksum")
_DTYPES = {"BOOL": "bool", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64", "C64": "complex64"}
_DTYPES |= {
    f"{letter}{bits}": f"{name}{bits}" for letter, name in [("I", "int"), ("U", "uint")] for bits in (8, 16, 32, 64)
}


class Contents(NamedTuple):
    """What a file holds. One from another tool has the version 0, and only arrays."""

    version: int
    arrays: dict[str, Any]
    tree: str = ""
    objects: str = "[]"


def _checksum(arrays: dict[str, Any], tree: str, objects: str) -> str:
    """Return the CRC-32 of both JSON texts, and then of each tensor's name, dtype, shape and bytes, by name."""
    crc = zlib.crc32(f"{tree}\n{objects}\n".encode())
    for name, array in sorted(arrays.items()):
        crc = zlib.crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), crc)
        crc = zlib.crc32(array.reshape(-1).view(np.uint8), crc)
    return f"{crc:08x}"


def write(path: str, arrays: dict[str, Any], tree: Any, objects: list[Any]) -> None:
    """Replace the file in one step, so that a failure at any point leaves the old one whole."""
    texts = [json.dumps(each, separators=(",", ":")) for each in (tree, objects)]
    metadata = {"eagercy_format": _VERSIONS[-1], **dict(zip(_KEYS, [*texts, _checksum(arrays, *texts)], strict=True))}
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


def read(path: str) -> Contents:
    """Return a file's contents, once they have passed its checksum."""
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
    version, checksum = metadata.get("eagercy_format"), metadata.get("eagercy_checksum")
    tree, objects = metadata.get("eagercy_tree", ""), metadata.get("eagercy_objects", "")
    if version is not None and version not in _VERSIONS:
        raise UnimplementedError(
            f"{path} has format version {version}, but this eagercy reads up to {_VERSIONS[-1]}; upgrade it"
        )
    if version != "2" and checksum is None:
        return Contents(int(version or 0), arrays, tree)
    if version != "2" or checksum != _checksum(arrays, tree, objects):
        raise DataLossError(f"{path} is corrupt: its contents do not match its checksum")
    return Contents(2, arrays, tree, objects)
