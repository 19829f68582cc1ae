"""A device whose arrays belong to an Array API library."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from eagercy._base.shape import TensorShape
from eagercy._devices import placement
from eagercy._devices.array_api_ops import LOWERINGS, Unsupported
from eagercy._devices.custom import CustomDevice, Operation
from eagercy._devices.remotes import on_host
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor, host_array, known_shape
from eagercy._graph.inference import AbstractTensor, infer_outputs

_SHAPE_LIKE = 64  # The most elements.
_DESCRIBING = {
    "Shape": lambda shape: list(shape),
    "Size": TensorShape.num_elements,
    "Rank": len,
}


def _is_shape_like(dtype: DType, shape: TensorShape, dtypes: tuple[str, ...] = ("int32", "int64")) -> bool:
    count = shape.num_elements()
    return dtype.name in dtypes and count is not None and count <= _SHAPE_LIKE and len(shape) <= 1


class ArrayApiDevice(CustomDevice):
    """Runs ops with the Array API namespace `xp`, on its `device` or else its default one.

    Strings, dtypes that the library lacks, and shape-like integers stay in host memory. An op that has no translation
    follows soft placement.
    """

    def __init__(self, xp: Any, device: Any = None) -> None:
        if not all(hasattr(xp, name) for name in ("asarray", "float32", "matmul")):
            raise TypeError(f"xp must be an Array API namespace, such as numpy or cupy, not {xp!r}")
        self._xp, self._where = xp, {} if device is None else {"device": device}

    def copy_in(self, tensor: Tensor) -> Any:
        """Return a copy of a host tensor as one of the library's arrays."""
        return self._xp.asarray(host_array(tensor).copy(), dtype=self._dtype(tensor.dtype), **self._where)

    def copy_out(self, payload: Any) -> Any:
        """Return one of the library's arrays as NumPy's."""
        if isinstance(payload, np.ndarray | np.generic):
            return payload
        if payload.__dlpack_device__()[0] != 1:
            return np.from_dlpack(payload, device="cpu")
        try:
            return np.from_dlpack(payload)
        except BufferError:
            # NumPy 2.0 cannot take a read-only array, such as a broadcast one.
            return np.from_dlpack(self._xp.asarray(payload, copy=True))

    def execute(self, op: Operation, inputs: list[Tensor]) -> Any:
        """Run an op through its translation."""
        if op.name in _DESCRIBING:
            return [convert_to_tensor(_DESCRIBING[op.name](inputs[0].shape), op.output_dtypes[0])]
        lowering = LOWERINGS.get(op.name) if op._op._definition._builtin else None
        if lowering is None:
            return NotImplemented
        dtypes = op.output_dtypes
        if any(self._dtype(dtype) is None for dtype in dtypes + [tensor.dtype for tensor in inputs]):
            return NotImplemented
        grouped = op._op._group(inputs)
        static = [arg.name in lowering.static for arg in op._op._definition.inputs]
        grouped = [on_host(x) if fixed else x for x, fixed in zip(grouped, static, strict=False)]
        flat = [x for group in grouped for x in (group if isinstance(group, list) else [group])]
        # The library's rules for shapes are looser than ours, and its errors are its own.
        expected = infer_outputs(op._op, flat)
        try:
            with self._active(), np.errstate(all="ignore"):
                arguments = [self._argument(x, fixed) for x, fixed in zip(grouped, static, strict=False)]
                results = lowering.function(self._xp, *arguments, **op.attrs)
                results = results if isinstance(results, list) else [results]
                return [self._output(result, known) for result, known in zip(results, expected, strict=True)]
        except (Unsupported, AttributeError, TypeError, ValueError, IndexError, NotImplementedError):
            # Either the library lacks this case, or the input is bad, which the host's kernel can best explain.
            return NotImplemented

    def _active(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def _dtype(self, dtype: DType) -> Any:
        # 16-bit floats must accumulate in float32, which a library does not promise.
        return None if dtype.name in ("string", "float16", "bfloat16") else getattr(self._xp, dtype.name, None)

    def _argument(self, value: Any, static: bool) -> Any:
        if static:
            return host_array(value).tolist()
        return [self.unwrap(x) for x in value] if isinstance(value, list) else self.unwrap(value)

    def _output(self, result: Any, known: AbstractTensor) -> Tensor:
        result, dtype = self._xp.asarray(result, **self._where), self._dtype(known.dtype)
        if not known.shape.is_compatible_with(result.shape):
            raise Unsupported
        result = result if result.dtype == dtype else self._xp.astype(result, dtype)
        if result.dtype != dtype:
            raise Unsupported
        return self.wrap(result, known.dtype, result.shape)

    def _take(self, tensor: Tensor) -> Tensor:
        return self._label(on_host(tensor)) if self._dtype(tensor.dtype) is None else super()._take(tensor)

    def _take_new(self, tensor: Tensor) -> Tensor:
        return self._label(tensor) if _is_shape_like(tensor.dtype, tensor.shape, ("int32",)) else self._take(tensor)

    def _run(self, op: Op, inputs: list[Tensor], setting: placement.Setting) -> list[Tensor] | None:
        if op._definition.name not in _DESCRIBING and self._belongs_on_host(op, inputs):
            placement.report(op, self)
            return [self._label(tensor) for tensor in placement.run_kernel(op, inputs, setting)]
        return super()._run(op, inputs, setting)

    def _belongs_on_host(self, op: Op, inputs: list[Tensor]) -> bool:
        if op._definition.stateful or not op._definition._builtin or "func" in op._attrs or not inputs:
            return False
        if any(tensor.dtype.name == "string" for tensor in inputs):
            return True
        if any(self._holds(x) or not _is_shape_like(x.dtype, known_shape(x)) for x in inputs):
            return False
        return all(_is_shape_like(y.dtype, y.shape) for y in infer_outputs(op, [on_host(x) for x in inputs]))


class CudaDevice(ArrayApiDevice):
    """One card, through CuPy."""

    def __init__(self, cupy: Any, number: int) -> None:
        super().__init__(cupy)
        self._number = number

    def copy_in(self, tensor: Tensor) -> Any:
        with self._active():
            return self._xp.asarray(host_array(tensor))

    def copy_out(self, payload: Any) -> Any:
        return self._xp.asnumpy(payload)

    def _active(self) -> Any:
        return self._xp.cuda.Device(self._number)

    def _dtype(self, dtype: DType) -> Any:
        return self._xp.bool_ if dtype.name == "bool" else super()._dtype(dtype)
