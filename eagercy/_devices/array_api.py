"""A device whose arrays belong to an Array API library."""

import contextlib
import warnings
from typing import Any

import numpy as np

from eagercy._base.shape import TensorShape
from eagercy._devices import placement, switches
from eagercy._devices.array_api_ops import LOWERINGS, Unsupported
from eagercy._devices.base import RunOptions, on_host
from eagercy._devices.payloads import PayloadDevice
from eagercy._devices.proxies import labelled
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor, host_array, known_shape
from eagercy._graph.inference import AbstractTensor, infer_outputs

_MAX_SHAPE_LIKE_SIZE = 64
_SHAPE_OPS = {
    "Shape": lambda shape: list(shape),
    "Size": TensorShape.num_elements,
    "Rank": len,
}


def _is_shape_like(dtype: DType, shape: TensorShape, dtypes: tuple[str, ...] = ("int32", "int64")) -> bool:
    count = shape.num_elements()
    return dtype.name in dtypes and count is not None and count <= _MAX_SHAPE_LIKE_SIZE and len(shape) <= 1


class NamespaceDevice(PayloadDevice):
    """What `ArrayApiDevice` and GPUs share: ops are translated into calls of the namespace `xp`."""

    def __init__(self, xp: Any, device: Any = None) -> None:
        if not all(hasattr(xp, name) for name in ("asarray", "float32", "matmul")):
            raise TypeError(f"xp must be an Array API namespace, such as numpy or cupy, not {xp!r}")
        self._xp, self._device_argument = xp, {} if device is None else {"device": device}
        self._dtypes: dict[DType, Any] = {}

    def copy_in(self, tensor: Tensor) -> Any:
        """Return a copy of a host tensor as one of the library's arrays."""
        return self._xp.asarray(host_array(tensor).copy(), dtype=self._dtype(tensor.dtype), **self._device_argument)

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

    def _execute_op(self, op: Op, inputs: list[Tensor], options: RunOptions) -> Any:
        return self._run_translated(op, inputs)

    def _run_translated(self, op: Op, inputs: list[Tensor]) -> Any:
        name = op._definition.name
        if name in _SHAPE_OPS:
            return [convert_to_tensor(_SHAPE_OPS[name](inputs[0].shape), op._output_dtypes(inputs)[0])]
        lowering = None if op._definition._foreign else LOWERINGS.get(name)
        if lowering is None:
            return NotImplemented
        dtypes = op._output_dtypes(inputs)
        if any(self._dtype(dtype) is None for dtype in dtypes + [tensor.dtype for tensor in inputs]):
            return NotImplemented
        grouped = op._group(inputs)
        static = [arg.name in lowering.static for arg in op._definition.inputs]
        grouped = [on_host(x) if fixed else x for x, fixed in zip(grouped, static, strict=False)]
        flat = [x for group in grouped for x in (group if isinstance(group, list) else [group])]
        # The library's rules for shapes are looser than ours, and its errors are its own.
        expected = infer_outputs(op, flat)
        try:
            with self._made_current(), np.errstate(all="ignore"):
                arguments = [self._argument(x, fixed) for x, fixed in zip(grouped, static, strict=False)]
                results = lowering.function(self._xp, *arguments, **op._attrs)
                results = results if isinstance(results, list) else [results]
                return [self._output(result, abstract) for result, abstract in zip(results, expected, strict=True)]
        except (Unsupported, AttributeError, TypeError, ValueError, IndexError, NotImplementedError):
            # Either the library lacks this case, or the input is bad, which the host's kernel can best explain.
            return NotImplemented

    def _made_current(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def _dtype(self, dtype: DType) -> Any:
        """Return the library's dtype, or None if it has none that will do."""
        if dtype not in self._dtypes:
            # 16-bit floats must accumulate in float32, which a library does not promise.
            found = None if dtype.name in ("string", "float16", "bfloat16") else getattr(self._xp, dtype.name, None)
            self._dtypes[dtype] = found if found is not None and self._holds(found, dtype.name) else None
        return self._dtypes[dtype]

    def _holds(self, dtype: Any, name: str) -> bool:
        """A library may have a name for a dtype that it narrows, as JAX does, or that one of its devices refuses."""
        with warnings.catch_warnings(action="ignore"):
            try:
                return bool(self._xp.asarray(np.zeros(1, name), dtype=dtype, **self._device_argument).dtype == dtype)
            except (TypeError, ValueError):
                return False

    def _argument(self, value: Any, static: bool) -> Any:
        if static:
            return host_array(value).tolist()
        return [self.unwrap(x) for x in value] if isinstance(value, list) else self.unwrap(value)

    def _output(self, result: Any, abstract: AbstractTensor) -> Tensor:
        result, dtype = self._xp.asarray(result, **self._device_argument), self._dtype(abstract.dtype)
        if not abstract.shape.is_compatible_with(result.shape):
            raise Unsupported
        result = result if result.dtype == dtype else self._xp.astype(result, dtype)
        if result.dtype != dtype:
            raise Unsupported
        return self.wrap(result, abstract.dtype, result.shape)

    def _transfer_in(self, tensor: Tensor) -> Tensor:
        return labelled(self, on_host(tensor)) if self._dtype(tensor.dtype) is None else super()._transfer_in(tensor)

    def _place_constant(self, tensor: Tensor) -> Tensor:
        if _is_shape_like(tensor.dtype, tensor.shape, ("int32",)):
            return labelled(self, tensor)
        return self._transfer_in(tensor)

    def _run(self, op: Op, inputs: list[Tensor], options: RunOptions) -> list[Tensor] | None:
        if op._definition.name not in _SHAPE_OPS and self._belongs_on_host(op, inputs):
            switches.report_placement(op, self)
            return [labelled(self, tensor) for tensor in placement.run_kernel(op, inputs, options)]
        return super()._run(op, inputs, options)

    def _belongs_on_host(self, op: Op, inputs: list[Tensor]) -> bool:
        if not op._definition._pure or not inputs:
            return False
        if any(tensor.dtype.name == "string" for tensor in inputs):
            return True
        if any(self._owns_tensor(x) or not _is_shape_like(x.dtype, known_shape(x)) for x in inputs):
            return False
        return all(_is_shape_like(y.dtype, y.shape) for y in infer_outputs(op, [on_host(x) for x in inputs]))
