"""Find the op that first makes an inf or a NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eagercy._base.source import user_line
from eagercy._debugging.callbacks import add_op_callback, remove_op_callback
from eagercy._ext.autodiff.provenance import watch_origins
from eagercy._ext.batch.level import layers_of
from eagercy._ext.dispatch.opdef import op_def
from eagercy._ext.dispatch.thread import Suspension, callbacks, current_step
from eagercy._ext.value.tensor import Tensor, host_array, is_inexact, proxy_of, tensor_id
from eagercy._graph.inference import Symbol
from eagercy._ops.basic import ones_like
from eagercy.errors import InvalidArgumentError, NotFoundError


def _has_value(tensor: Tensor) -> bool:
    return not isinstance(proxy_of(tensor), Symbol)


def _non_finite(tensors: Sequence[Tensor]) -> set[str]:
    arrays = [host_array(x) for x in tensors if is_inexact(x) and _has_value(x)]
    bad = [array for array in arrays if not np.isfinite(array).all()]
    return {name for name, test in (("NaN", np.isnan), ("inf", np.isinf)) if any(test(array).any() for array in bad)}


def _describe(role: str, tensors: Sequence[Tensor]) -> list[str]:
    return [
        f"  {role} {i}: {x.dtype.name}{list(x.shape)} {np.array2string(host_array(x).ravel(), threshold=8)}"
        for i, x in enumerate(tensors)
        if _has_value(x)
    ]


def _masked_non_finite(op_type: str, inputs: Sequence[Tensor], attrs: dict[str, Any], incoming: int | None) -> set[str]:
    """Return the non-finite values in a backward op's partial derivative that a zero gradient masked in its result."""
    is_incoming = [tensor_id(x) == incoming for x in inputs]
    if not any(is_incoming) or not all(map(_has_value, inputs)) or host_array(inputs[is_incoming.index(True)]).all():
        return set()
    try:
        definition = op_def(op_type)
    except NotFoundError:
        return set()
    if definition._kind != "chain":
        return set()
    result = definition(
        *(ones_like(x) if replace else x for x, replace in zip(inputs, is_incoming, strict=True)), **attrs
    )
    return _non_finite(result if isinstance(result, list) else [result])


def _check(op_type: str, inputs: Sequence[Tensor], attrs: dict[str, Any], outputs: Sequence[Tensor], _: Any) -> None:
    # Under vmap, all the examples are checked together.
    inputs, outputs = ([layers_of(x)[-1] for x in tensors] for tensors in (inputs, outputs))
    step, faults = current_step(), _non_finite(outputs)
    verb = "made"
    if not faults and step is not None:
        with Suspension(handling=True):
            faults, verb = (
                _masked_non_finite(op_type, inputs, attrs, step[2]),
                "multiplied a zero gradient by a slope of",
            )
    if not faults:
        return
    in_inputs = _non_finite(inputs)
    if verb == "made" and faults <= in_inputs:
        # An infinity that is only passed through is usually a mask.
        if "NaN" not in faults:
            return
        verb = "was given, and passed on,"
    lines = [f"{op_type} {verb} {' and '.join(sorted(faults))} at {user_line()}"]
    if step is not None:
        origin = step[1] or "a line that is not known, since the checks were off then"
        lines.append(f"  It is part of the gradient of {step[0] or 'an op'}, which ran at {origin}")
    lines += _describe("Input", inputs) + _describe("Output", outputs)
    raise InvalidArgumentError("\n".join(lines) + f" [Op:{op_type}]")


def enable_check_numerics(stack_height_limit: int = 30, path_length_limit: int = 50) -> None:
    """Raise `InvalidArgumentError` as soon as an op of this thread makes an inf, or gives a NaN.

    For a backward op, the error also names the forward op and its line. The two limits change nothing.
    """
    if _check not in callbacks(suspended=True):
        add_op_callback(_check)
        watch_origins(True)


def disable_check_numerics() -> None:
    """Undo `enable_check_numerics`, if it is in force."""
    if _check in callbacks(suspended=True):
        remove_op_callback(_check)
        watch_origins(False)
