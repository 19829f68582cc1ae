"""A small typed builder of one LLVM function, as text.

Text is several times cheaper to make than `llvmlite.ir`'s objects, which are only printed in the end.
"""

from __future__ import annotations

import contextlib
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._ext.value.dtype import DType, as_dtype

BOOL, INT32, INT64, FLOAT64 = map(as_dtype, ("bool", "int32", "int64", "float64"))
_INTEGERS = {as_dtype(f"{sign}int{bits}"): f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
TYPES = {BOOL: "i1", as_dtype("float32"): "float", FLOAT64: "double", **_INTEGERS}
_CALL_COST = 32  # Every value that is live has to be kept safe across a call.
ENTRY = "entry_point"

Pointer = str


def _type(dtype: DType, lanes: int) -> str:
    return TYPES[dtype] if lanes == 1 else f"<{lanes} x {TYPES[dtype]}>"


class Scalar:
    """A value in a register, or one in each of its `lanes`. Its operators emit instructions, and take numbers too."""

    __slots__ = ("builder", "dtype", "lanes", "text")

    def __init__(self, builder: Builder, dtype: DType, text: str, lanes: int = 1) -> None:
        self.builder, self.dtype, self.text, self.lanes = builder, dtype, text, lanes

    def __str__(self) -> str:
        return f"{_type(self.dtype, self.lanes)} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("The value is not known until the code runs")

    def like(self, other: Any) -> Scalar:
        """Return a scalar as it is, or a number in this one's dtype."""
        return other if type(other) is Scalar else self.builder.constant(self.dtype, other).spread(self.lanes)

    def spread(self, lanes: int) -> Scalar:
        """Return a scalar in every lane of a vector."""
        if lanes == 1 or not self.text.startswith("%"):
            return self if lanes == 1 else Scalar(self.builder, self.dtype, f"splat ({self})", lanes)
        blank = f"{_type(self.dtype, lanes)} poison"
        first = self.builder.value(self.dtype, f"insertelement {blank}, {self}, i32 0", lanes)
        return first._gives(self.dtype, f"shufflevector {first}, {blank}, <{lanes} x i32> zeroinitializer")

    def _gives(self, dtype: DType, instruction: str) -> Scalar:
        return self.builder.value(dtype, instruction, self.lanes)

    def _binary(self, name: str, other: Any) -> Scalar:
        prefix = "f" if self.dtype.is_floating else ""
        return self._gives(self.dtype, f"{prefix}{name} {self}, {self.like(other).text}")

    def _compare(self, relation: str, other: Any) -> Scalar:
        if self.dtype.is_floating:
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            test = f"icmp {'' if relation in ('eq', 'ne') else 's' if self.is_signed else 'u'}{relation}"
        return self._gives(BOOL, f"{test} {self}, {self.like(other).text}")

    @property
    def is_signed(self) -> bool:
        """Whether it can be negative."""
        return not (self.dtype.is_bool or self.dtype.is_unsigned)

    def __add__(self, other: Any) -> Scalar:
        return self._binary("add", other)

    def __sub__(self, other: Any) -> Scalar:
        return self._binary("sub", other)

    def __rsub__(self, other: Any) -> Scalar:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Scalar:
        return self._binary("mul", other)

    def __truediv__(self, other: Any) -> Scalar:
        return self._binary("div", other)

    def __rtruediv__(self, other: Any) -> Scalar:
        return self.like(other) / self

    def __and__(self, other: Any) -> Scalar:
        return self._binary("and", other)

    def __or__(self, other: Any) -> Scalar:
        return self._binary("or", other)

    def __xor__(self, other: Any) -> Scalar:
        return self._binary("xor", other)

    def __invert__(self) -> Scalar:
        return self ^ -1

    def __neg__(self) -> Scalar:
        return self._gives(self.dtype, f"fneg {self}") if self.dtype.is_floating else 0 - self

    def __abs__(self) -> Scalar:
        return self.intrinsic("fabs") if self.dtype.is_floating else (self < 0).select(-self, self)

    def __lt__(self, other: Any) -> Scalar:
        return self._compare("lt", other)

    def __le__(self, other: Any) -> Scalar:
        return self._compare("le", other)

    def __gt__(self, other: Any) -> Scalar:
        return self._compare("gt", other)

    def __ge__(self, other: Any) -> Scalar:
        return self._compare("ge", other)

    def equals(self, other: Any) -> Scalar:
        """False for a NaN."""
        return self._compare("eq", other)

    def differs(self, other: Any) -> Scalar:
        """True for a NaN."""
        return self._compare("ne", other)

    def select(self, if_true: Scalar, if_false: Any) -> Scalar:
        """Choose by this bool."""
        return self._gives(if_true.dtype, f"select {self}, {if_true}, {if_true.like(if_false)}")

    def intrinsic(self, name: str, *others: Scalar) -> Scalar:
        """Call one of LLVM's functions of floats."""
        kind, width = _type(self.dtype, self.lanes), "" if self.lanes == 1 else f"v{self.lanes}"
        function = f"{kind} @llvm.{name}.{width}f{8 * self.dtype.size}"
        self.builder.declarations[f"declare {function}({', '.join([kind] * (1 + len(others)))})"] = None
        return self._gives(self.dtype, f"call {function}({', '.join(map(str, (self, *others)))})")

    def to(self, dtype: DType) -> Scalar:
        """Convert, but not from a float to an integer: LLVM leaves that undefined out of range."""
        if dtype.is_bool:
            return self if self.dtype.is_bool else self.differs(0)
        if TYPES[dtype] == TYPES[self.dtype]:
            return Scalar(self.builder, dtype, self.text)
        if self.dtype.is_floating:
            how = "fpext" if dtype.size > self.dtype.size else "fptrunc"
        elif dtype.is_floating:
            how = "sitofp" if self.is_signed else "uitofp"
        else:
            how = "trunc" if dtype.size < self.dtype.size else "sext" if self.is_signed else "zext"
        return self.builder.value(dtype, f"{how} {self} to {TYPES[dtype]}")


class Builder:
    """Builds `int entry_point(Slot* slots, char* arena, Run* run)`; see `machine_code.pyx`."""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self.kept: list[Any] = []  # What the code has the address of.
        self._lines: list[str] = []
        self._prologue: list[str] = []
        self._calls = 0
        self._numbers = itertools.count()
        self._tables: dict[bytes, Pointer] = {}

    @property
    def cost(self) -> int:
        """About how long LLVM will take, in instructions."""
        return len(self._lines) + _CALL_COST * self._calls

    def text(self) -> str:
        """Return the module."""
        head = f"define i32 @{ENTRY}(ptr noalias %slots, ptr %arena, ptr %run) nounwind {{"
        tail = "ret i32 1\ngive_up:\nret i32 0\n}"
        return "\n".join([*self.declarations, head, *self._prologue, *self._lines, tail])

    def _define(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def value(self, dtype: DType, instruction: str, lanes: int = 1) -> Scalar:
        """Emit an instruction that has a result."""
        return Scalar(self, dtype, self._define(instruction), lanes)

    def constant(self, dtype: DType, number: Any) -> Scalar:
        """Return a number as a scalar. A float must be exact in the dtype."""
        if dtype.is_floating:
            return Scalar(self, dtype, "0x" + struct.pack(">d", number).hex())
        return Scalar(self, dtype, str(bool(number)).lower() if dtype.is_bool else str(int(number)))

    def integer(self, number: Scalar | int) -> Scalar:
        """Return an int64."""
        return number.to(INT64) if isinstance(number, Scalar) else self.constant(INT64, number)

    def local(self) -> Pointer:
        """Return room on the stack for a scalar. What is only loaded and stored stays in a register."""
        name = f"%v{next(self._numbers)}"
        self._prologue.append(f"{name} = alloca i64")
        return name

    def address(self, number: int) -> Pointer:
        """Return a pointer to what outlives the code."""
        return f"inttoptr (i64 {number} to ptr)"

    def data_of(self, array: np.ndarray[Any, Any]) -> Pointer:
        """Return a pointer to the elements of a contiguous array, and keep them alive."""
        self.kept.append(array)
        return self.address(array.ctypes.data)

    def table(self, numbers: Any) -> Pointer:
        """Return a pointer to constant int64s."""
        array = np.array(numbers, np.int64, order="C")
        key = array.tobytes()
        if key not in self._tables:
            self._tables[key] = self.data_of(array)
        return self._tables[key]

    def offset(self, pointer: Pointer, count: Scalar | int, size: int = 1) -> Pointer:
        """Move a pointer by `count` times `size` bytes."""
        if self.integer(count).text == "0":
            return pointer
        return self._define(f"getelementptr [{size} x i8], ptr {pointer}, {self.integer(count)}")

    def load(self, dtype: DType, pointer: Pointer, index: Scalar | int = 0, lanes: int = 1) -> Scalar:
        """Read an element, or several numbers in a row."""
        kind = "i8" if dtype.is_bool else _type(dtype, lanes)
        loaded = self._define(f"load {kind}, ptr {self.offset(pointer, index, dtype.size)}, align 1")
        return self.value(BOOL, f"icmp ne i8 {loaded}, 0") if dtype.is_bool else Scalar(self, dtype, loaded, lanes)

    def store(self, value: Scalar, pointer: Pointer, index: Scalar | int = 0) -> None:
        """Write an element."""
        stored = f"i8 {self._define(f'zext {value} to i8')}" if value.dtype.is_bool else value
        self._lines.append(f"store {stored}, ptr {self.offset(pointer, index, value.dtype.size)}, align 1")

    def load_pointer(self, pointer: Pointer) -> Pointer:
        """Read a pointer."""
        return self._define(f"load ptr, ptr {pointer}")

    def store_pointer(self, value: Pointer, pointer: Pointer) -> None:
        """Write a pointer."""
        self._lines.append(f"store ptr {value}, ptr {pointer}")

    def copy(self, target: Pointer, source: Pointer, nbytes: int) -> None:
        """Copy bytes that do not overlap."""
        self.declarations["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None
        self._lines.append(f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, i64 {nbytes}, i1 false)")

    def clear(self, target: Pointer, nbytes: int) -> None:
        """Write zeros."""
        self.declarations["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
        self._lines.append(f"call void @llvm.memset.p0.i64(ptr {target}, i8 0, i64 {nbytes}, i1 false)")

    def call(self, function: int, *arguments: Scalar | Pointer | int, checked: bool = False) -> None:
        """Call a C function. A Python int is an int64. A `checked` one returns an int, which is 0 if it failed."""
        typed = [f"ptr {x}" if isinstance(x, str) else f"i64 {x}" if isinstance(x, int) else str(x) for x in arguments]
        callee = f"{self.address(function)}({', '.join(typed)})"
        self._calls += 1
        if checked:
            self.require(self.value(INT32, f"call i32 {callee}").differs(0))
        else:
            self._lines.append(f"call void {callee}")

    def label(self) -> str:
        """Name a block that is yet to start."""
        return f"b{next(self._numbers)}"

    def jump(self, label: str, start: str) -> None:
        """End this block by going to `label`, and start another."""
        self._lines.append(f"br label %{label}\n{start}:")

    def leave_unless(self, condition: Scalar, label: str) -> None:
        """Go to `label` if a bool is false."""
        rest = self.label()
        self._lines.append(f"br {condition}, label %{rest}, label %{label}\n{rest}:")

    def require(self, condition: Scalar) -> None:
        """Give up the whole call if a bool is false."""
        self.leave_unless(condition, "give_up")

    @contextlib.contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        """Run what is emitted inside only if a bool is true."""
        end = self.label()
        self.leave_unless(condition, end)
        yield
        self.jump(end, end)

    @contextlib.contextmanager
    def loop(self, count: Scalar | int, counter: Pointer | None = None, end: str | None = None) -> Iterator[Scalar]:
        """Repeat what is emitted inside, for each index below `count`. `counter` keeps the turns made before `end`."""
        counter, start, end = counter or self.local(), self.label(), end or self.label()
        self.store(self.integer(0), counter)
        self.jump(start, start)
        index = self.load(INT64, counter)
        self.leave_unless(index < count, end)
        yield index
        self.store(index + 1, counter)
        self.jump(start, end)

    @contextlib.contextmanager
    def loops(self, sizes: Sequence[int], strides: Sequence[Sequence[int]]) -> Iterator[list[Scalar]]:
        """Repeat over several axes. Give each operand's offset, from its stride on each axis."""
        offsets = [self.integer(0)] * len(strides)
        with contextlib.ExitStack() as stack:
            for axis, size in enumerate(sizes):
                index = stack.enter_context(self.loop(size))
                offsets = [offset + index * steps[axis] for offset, steps in zip(offsets, strides, strict=True)]
            yield offsets
