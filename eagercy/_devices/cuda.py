"""A CUDA card as a device, through CuPy."""

from typing import Any

from eagercy._devices.array_api import NamespaceDevice
from eagercy._ext.value.tensor import Tensor, host_array

# The standard's names that CuPy 13 lacks, and its own for them.
_OLDER_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    "bitwise_invert": "invert",
    "bool": "bool_",
    "concat": "concatenate",
    "permute_dims": "transpose",
    "pow": "power",
}


class CupyNamespace:
    """CuPy, from version 13.3, with the standard's names and results for all that the translations call."""

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, getattr(self._cupy, _OLDER_NAMES.get(name, name)))

    def asarray(self, x: Any, dtype: Any = None, device: Any = None) -> Any:
        """CuPy takes no `device`, and uses the current card."""
        return self._cupy.asarray(x, dtype)

    def astype(self, x: Any, dtype: Any) -> Any:
        return x.astype(dtype)

    def unstack(self, x: Any, axis: int) -> list[Any]:
        rows = self.moveaxis(x, axis, 0)
        return [rows[i, ...] for i in range(rows.shape[0])]

    def cumulative_sum(self, x: Any, axis: int, include_initial: bool) -> Any:
        sums = self.cumsum(x, axis)
        if not include_initial:
            return sums
        return self.concat([self.zeros((*x.shape[:axis], 1, *x.shape[axis + 1 :]), sums.dtype), sums], axis)

    def sign(self, x: Any) -> Any:
        """CuPy 14.0 and earlier lose a NaN, and CuPy 13 has NumPy 1's sign of a complex number."""
        if x.dtype.kind == "c":
            return self.where(x == 0, x, x / self.abs(x))
        return self.where(x != x, x, self._cupy.sign(x))

    # CuPy computes these two from `floor(x / y)`, whose rounding makes 1 // 0.1 ten, and 5 % inf NaN.

    def remainder(self, x: Any, y: Any) -> Any:
        rest = self.fmod(x, y)
        return self.where(rest == 0, self.copysign(rest, y), self.where((rest < 0) != (y < 0), rest + y, rest))

    def floor_divide(self, x: Any, y: Any) -> Any:
        rest, ratio = self.fmod(x, y), x / y
        nearly_whole = (x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0))).astype(x.dtype)
        whole = self.floor(nearly_whole)
        whole = whole + (nearly_whole - whole > 0.5).astype(x.dtype)
        return self.where(y == 0, ratio, self.where(whole == 0, self.copysign(whole, ratio), whole))


class CudaDevice(NamespaceDevice):
    """One card."""

    def __init__(self, cupy: Any, number: int) -> None:
        super().__init__(CupyNamespace(cupy))
        self._number = number

    def copy_in(self, tensor: Tensor) -> Any:
        with self._made_current():
            return self._xp.asarray(host_array(tensor))

    def copy_out(self, payload: Any) -> Any:
        return self._xp.asnumpy(payload)

    def _made_current(self) -> Any:
        return self._xp.cuda.Device(self._number)

    def _holds(self, dtype: Any, name: str) -> bool:
        return True
