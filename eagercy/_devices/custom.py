"""Devices written in Python."""

from collections.abc import Sequence
from typing import Any

from eagercy._devices import devices, placement
from eagercy._devices.array_api import NamespaceDevice
from eagercy._devices.base import RunOptions
from eagercy._devices.payloads import PayloadDevice
from eagercy._ext.dispatch.opdef import Op
from eagercy._ext.dispatch.operands import convert_to_tensor
from eagercy._ext.value.dtype import DType
from eagercy._ext.value.tensor import Tensor
from eagercy.errors import _BadTypeError


class Operation:
    """An op, as a custom device is asked to run it."""

    def __init__(self, op: Op, inputs: list[Tensor], setting: RunOptions) -> None:
        self._op, self._inputs, self._options = op, inputs, setting

    @property
    def name(self) -> str:
        """The op's name, such as "MatMul"."""
        return self._op._definition.name

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that are not inferred from the inputs."""
        return dict(self._op._attrs)

    @property
    def output_dtypes(self) -> list[DType]:
        """The dtype of each output."""
        return self._op._output_dtypes(self._inputs)

    def run(self, inputs: Sequence[Tensor], device: Any = "CPU:0") -> list[Tensor]:
        """Run the op on another device, with inputs of the dtypes that it was given, and return its outputs."""
        tensors = [convert_to_tensor(tensor) for tensor in inputs]
        given, wanted = ([tensor.dtype.name for tensor in each] for each in (tensors, self._inputs))
        if given != wanted:
            raise _BadTypeError(f"The inputs must have the dtypes {wanted}, not {given} [Op:{self.name}]")
        return placement.run(self._op, tensors, self._options._replace(device=devices.find(device), executor=None))


class CustomDevice(PayloadDevice):
    """The base of devices written in Python.

    A device keeps each tensor as a *payload*, which may be any object. Override `copy_in`, `copy_out` and `execute`,
    and where needed `shape`, `describe` and `pack`. They may be called from any thread, and outside every scope.
    """

    def execute(self, op: Operation, inputs: list[Tensor]) -> Any:
        """Return the list of an op's outputs, made with `wrap`, or NotImplemented if the device lacks the op."""
        raise NotImplementedError(f"{type(self).__name__} must define execute")

    def _execute_op(self, op: Op, inputs: list[Tensor], options: RunOptions) -> Any:
        return self.execute(Operation(op, inputs, options), list(inputs))


class ArrayApiDevice(CustomDevice, NamespaceDevice):
    """Runs ops with the Array API namespace `xp`, on its `device` or else its default one.

    Strings, dtypes that the library lacks, and shape-like integers stay in host memory. An op that has no translation
    follows soft placement.

    It translates elementwise ops, `relu`, `relu6`, `leaky_relu`, `elu`, `sigmoid`, `softplus`, softmax, reductions,
    `cumsum`, `matmul`, reshaping, joining, slicing and `gather`. Among the rest are convolutions, pools, linear
    algebra, sorting, random draws, scatters, the gradients of slices and gathers, `gelu`, special functions, 16-bit
    floats, and any dtype that the library would narrow, as JAX does 64-bit ones by default.

    Shape-like integers are shapes, int32 constants that are scalars or vectors of up to 64 elements, and the results of
    integer arithmetic on those.
    """

    def execute(self, op: Operation, inputs: list[Tensor]) -> Any:
        """Run an op through its translation."""
        return self._run_translated(op._op, inputs)


def register_device(name: str, device: CustomDevice) -> None:
    """Make a custom device available under a name such as `CUSTOM:0`, for the life of the process."""
    if not isinstance(device, CustomDevice):
        raise TypeError(f"device must be a CustomDevice, not {device!r}")
    devices.register(name, device)
