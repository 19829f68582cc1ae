"""A small typed builder of one LLVM function, as text.

Text is several times cheaper to make than `llvmlite.ir`'s objects, which are only printed in the end.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from eagercy._ext.value.dtype import DType, as_dtype

BOOL, INT32, INT64, FLOAT32, FLOAT64 = map(as_dtype, ("bool", "int32", "int64", "float32", "float64"))
_INTEGERS = {as_dtype(f"{sign}int{bits}"): f"i{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
# The code only moves these, as bits. The emitter widens them for anything else.
HALVES = {as_dtype(name): "i16" for name in ("float16", "bfloat16")}
TYPES = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double", **_INTEGERS, **HALVES}
_BYTE = as_dtype("uint8")
_CALL_COST = 32  # Every value that is live has to be kept safe across a call.
ENTRY = "entry_point"
EXIT = "failed"  # The block that ends a call once it has an error.

Pointer = str


def _type(dtype: DType, lanes: int) -> str:
    return TYPES[dtype] if lanes == 1 else f"<{lanes} x {TYPES[dtype]}>"


def half_bits(dtype: DType, numbers: Any) -> Any:
    """Return, as int16s, the bits of numbers that a 16-bit float holds exactly."""
    wide = np.asarray(numbers, np.float32)
    if dtype.name == "float16":
        return wide.astype(np.float16).view(np.int16)
    return (wide.view(np.int32) >> 16).astype(np.int16)


class Scalar:
    """A value in a register, or one in each of its `lanes`. Its operators emit instructions, and take numbers too."""

    __slots__ = ("builder", "dtype", "lanes", "text")

    def __init__(self, builder: Builder, dtype: DType, text: str, lanes: int = 1) -> None:
        self.builder, self.dtype, self.text, self.lanes = builder, dtype, text, lanes

    def __str__(self) -> str:
        return f"{_type(self.dtype, self.lanes)} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("The value is not known until the code runs")

    @property
    def number(self) -> int | None:
        """The value of an integer that is a constant."""
        return int(self.text) if self.text[0] in "-0123456789" and self.dtype.is_integer else None

    @property
    def is_ordinary(self) -> bool:
        """Whether it is a float that is a constant, finite and not zero."""
        bits = self.text.removesuffix(")").rpartition(" ")[2]
        return bits.startswith("0x") and 0 < abs(struct.unpack(">d", bytes.fromhex(bits[2:]))[0]) < math.inf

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
        if self.dtype is INT64 and (self.number == 0 or self.like(other).number == 0):  # Common in addresses.
            return self.like(other) if self.number == 0 else self
        return self._binary("add", other)

    def __sub__(self, other: Any) -> Scalar:
        return self._binary("sub", other)

    def __rsub__(self, other: Any) -> Scalar:
        return self.like(other) - self

    def __mul__(self, other: Any) -> Scalar:
        if self.dtype is INT64 and (self.number == 0 or self.like(other).number in (0, 1)):
            return self.like(0) if 0 in (self.number, self.like(other).number) else self
        return self._binary("mul", other)

    def __truediv__(self, other: Any) -> Scalar:
        return self._binary("div" if self.dtype.is_floating else "sdiv" if self.is_signed else "udiv", other)

    def __mod__(self, other: Any) -> Scalar:
        """As in C, like the division of integers: it rounds toward zero."""
        return self._binary("srem" if self.is_signed else "urem", other)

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

    def all(self) -> Scalar:
        """Return whether every lane of a vector of bools is true."""
        if self.lanes == 1:
            return self
        bits = self.builder._define(f"bitcast {self} to i{self.lanes}")
        return self.builder.value(BOOL, f"icmp eq i{self.lanes} {bits}, -1")

    def select(self, if_true: Scalar, if_false: Any) -> Scalar:
        """Choose by this bool."""
        return self._gives(if_true.dtype, f"select {self}, {if_true}, {if_true.like(if_false)}")

    def intrinsic(self, name: str, *others: Scalar, result: DType | None = None) -> Scalar:
        """Call one of LLVM's functions of floats."""
        kind, width = _type(self.dtype, self.lanes), "" if self.lanes == 1 else f"v{self.lanes}"
        if result is not None:
            name += f".{width}{TYPES[result]}"
        function = f"{_type(result or self.dtype, self.lanes)} @llvm.{name}.{width}f{8 * self.dtype.size}"
        self.builder.declarations[f"declare {function}({', '.join([kind] * (1 + len(others)))})"] = None
        return self._gives(result or self.dtype, f"call {function}({', '.join(map(str, (self, *others)))})")

    def to(self, dtype: DType) -> Scalar:
        """Convert, as `cast` does."""
        if dtype.is_bool:
            return self if self.dtype.is_bool else self.differs(0)
        if TYPES[dtype] == TYPES[self.dtype]:
            return Scalar(self.builder, dtype, self.text, self.lanes)
        if self.number is not None and dtype is INT64 and self.is_signed:
            return Scalar(self.builder, dtype, self.text)
        if self.dtype.is_floating and dtype.is_integer:
            return self.intrinsic("fptoui.sat" if dtype.is_unsigned else "fptosi.sat", result=dtype)
        if self.dtype.is_floating:
            how = "fpext" if dtype.size > self.dtype.size else "fptrunc"
        elif dtype.is_floating:
            how = "sitofp" if self.is_signed else "uitofp"
        else:
            how = "trunc" if dtype.size < self.dtype.size else "sext" if self.is_signed else "zext"
        return self._gives(dtype, f"{how} {self} to {_type(dtype, self.lanes)}")


Argument = Scalar | Pointer | int


class Builder:
    """Builds `int entry_point(Slot* slots, char* arena, Run* run)`; see `machine_code.pyx`."""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self.kept: list[Any] = []  # What the code has the address of.
        self.on_failure: Callable[[], str] = lambda: EXIT  # Returns where `require` goes.
        self._lines: list[str] = []
        self._cold: list[str] = []
        self._prologue: list[str] = []
        self._calls = 0
        self._numbers = itertools.count()
        self._tables: dict[bytes, Pointer] = {}

    @property
    def cost(self) -> int:
        """About how long LLVM will take, in instructions."""
        return len(self._lines) + len(self._cold) + _CALL_COST * self._calls

    def text(self) -> str:
        """Return the module."""
        head = f"define i32 @{ENTRY}(ptr noalias %slots, ptr %arena, ptr %run) nounwind {{"
        lines = [*self._prologue, *self._lines, "ret i32 1", *self._cold, f"{EXIT}:\nret i32 0\n}}"]
        return "\n".join([*self.declarations, head, *lines])

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back what is emitted inside if that raises."""
        lines, cold = len(self._lines), len(self._cold)
        try:
            yield
        except Exception:
            del self._lines[lines:], self._cold[cold:]
            raise

    @contextlib.contextmanager
    def failing(self, label: str) -> Iterator[None]:
        """Emit a block on the side, which ends the call."""
        lines, self._lines = self._lines, [f"{label}:"]
        try:
            yield
            self._cold += [*self._lines, f"br label %{EXIT}"]
        finally:
            self._lines = lines

    def movable(self, pointer: Pointer, nbytes: int) -> tuple[Pointer, Callable[[Pointer], None]]:
        """Return a pointer moved by some bytes, and a function that makes it equal an earlier pointer instead."""
        name, lines = self._define(f"getelementptr i8, ptr {pointer}, i64 {nbytes}"), self._lines
        position = len(lines) - 1

        def move(other: Pointer) -> None:
            lines[position] = f"{name} = getelementptr i8, ptr {other}, i64 0"

        return name, move

    @contextlib.contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit what is inside at the start of the function."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    def _define(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def value(self, dtype: DType, instruction: str, lanes: int = 1) -> Scalar:
        """Emit an instruction that has a result."""
        return Scalar(self, dtype, self._define(instruction), lanes)

    def constant(self, dtype: DType, number: Any) -> Scalar:
        """Return a number as a scalar."""
        if dtype in HALVES:
            return Scalar(self, dtype, str(half_bits(dtype, number)))
        if dtype.is_floating:
            return Scalar(
                self, dtype, "0x" + struct.pack(">d", number if dtype is FLOAT64 else np.float32(number)).hex()
            )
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
        """Read an element, or several in a row."""
        stored = _BYTE if dtype.is_bool else dtype
        instruction = f"load {_type(stored, lanes)}, ptr {self.offset(pointer, index, dtype.size)}, align 1"
        loaded = self.value(stored, instruction, lanes)
        return loaded.differs(0) if dtype.is_bool else loaded

    def store(self, value: Scalar, pointer: Pointer, index: Scalar | int = 0) -> None:
        """Write an element, or several in a row."""
        stored = value._gives(_BYTE, f"zext {value} to {_type(_BYTE, value.lanes)}") if value.dtype.is_bool else value
        self._lines.append(f"store {stored}, ptr {self.offset(pointer, index, value.dtype.size)}, align 1")

    def load_pointer(self, pointer: Pointer) -> Pointer:
        """Read a pointer."""
        return self._define(f"load ptr, ptr {pointer}")

    def store_pointer(self, value: Pointer, pointer: Pointer) -> None:
        """Write a pointer."""
        self._lines.append(f"store ptr {value}, ptr {pointer}")

    def copy(self, target: Pointer, source: Pointer, nbytes: Scalar | int) -> None:
        """Copy bytes that do not overlap."""
        self.declarations["declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)"] = None
        self._lines.append(
            f"call void @llvm.memcpy.p0.p0.i64(ptr {target}, ptr {source}, {self.integer(nbytes)}, i1 0)"
        )

    def clear(self, target: Pointer, nbytes: int) -> None:
        """Write zeros."""
        self.declarations["declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)"] = None
        self._lines.append(f"call void @llvm.memset.p0.i64(ptr {target}, i8 0, i64 {nbytes}, i1 false)")

    def _callee(self, function: int, arguments: Sequence[Argument]) -> str:
        self._calls += 1
        typed = [f"ptr {x}" if isinstance(x, str) else f"i64 {x}" if isinstance(x, int) else str(x) for x in arguments]
        return f"{self.address(function)}({', '.join(typed)})"

    def call(self, function: int, *arguments: Argument, checked: bool = False) -> None:
        """Call a C function. A Python int is an int64. A `checked` one returns an int, which is 0 if the op fails."""
        if checked:
            self.require(self.succeeds(function, *arguments))
        else:
            self._lines.append(f"call void {self._callee(function, arguments)}")

    def result_of(self, dtype: DType, function: int, *arguments: Argument, rare: bool = False) -> Scalar:
        """Call a C function that returns a number."""
        return self.value(dtype, f"call {TYPES[dtype]} {self._callee(function, arguments)}{' cold' * rare}")

    def succeeds(self, function: int, *arguments: Argument, rare: bool = False) -> Scalar:
        """Call a C function, and return whether the int that it gives is not 0."""
        return self.result_of(INT32, function, *arguments, rare=rare).differs(0)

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
        """Unless a bool is true, end the call with the error that the op in progress raises on its operands."""
        self.leave_unless(condition, self.on_failure())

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
        if type(count) is int and count == 1 and counter is None:
            yield self.integer(0)
            return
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


class Verdict:
    """Whether all the bools that have been noted, in any branch or turn, are true."""

    def __init__(self, builder: Builder) -> None:
        self._builder, self._local = builder, builder.local()
        builder.store(builder.constant(BOOL, True), self._local)

    def note(self, condition: Scalar) -> None:
        """Add a bool, or a vector of them."""
        self._builder.store(self.holds() & condition.all(), self._local)

    def holds(self) -> Scalar:
        """Return the verdict so far."""
        return self._builder.load(BOOL, self._local)
