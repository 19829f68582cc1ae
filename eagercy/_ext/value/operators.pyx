"""Python's operators on tensors and variables. Each goes up to the op that `set_operator` named for it."""


cdef class Operators:
    """The base class of `TensorLike`."""

    def __hash__(self):
        raise TypeError(f"A {type(self).__name__} is unhashable; use its .ref() as the key")

    def __richcmp__(self, other, int comparison):
        return up.operate(<Operator>(<int>LT + comparison), self, other)

    def __getitem__(self, key):
        return up.operate(GETITEM, self, key)

    def __setitem__(self, key, value):
        raise TypeError("Tensors are immutable and do not support item assignment; use where, "
                        "tensor_scatter_nd_update, or a Variable's assign")

    def __delitem__(self, key):
        raise TypeError("Tensors are immutable and do not support item deletion")

    def __iter__(self):
        return up.operate(ITER, self, None)

    def __neg__(self):
        return up.operate(NEG, self, None)

    def __abs__(self):
        return up.operate(ABS, self, None)

    def __invert__(self):
        return up.operate(INVERT, self, None)

    def __add__(self, other):
        return up.operate(ADD, self, other)

    def __radd__(self, other):
        return up.operate(ADD, other, self)

    def __sub__(self, other):
        return up.operate(SUB, self, other)

    def __rsub__(self, other):
        return up.operate(SUB, other, self)

    def __mul__(self, other):
        return up.operate(MUL, self, other)

    def __rmul__(self, other):
        return up.operate(MUL, other, self)

    def __truediv__(self, other):
        return up.operate(TRUEDIV, self, other)

    def __rtruediv__(self, other):
        return up.operate(TRUEDIV, other, self)

    def __floordiv__(self, other):
        return up.operate(FLOORDIV, self, other)

    def __rfloordiv__(self, other):
        return up.operate(FLOORDIV, other, self)

    def __mod__(self, other):
        return up.operate(MOD, self, other)

    def __rmod__(self, other):
        return up.operate(MOD, other, self)

    def __matmul__(self, other):
        return up.operate(MATMUL, self, other)

    def __rmatmul__(self, other):
        return up.operate(MATMUL, other, self)

    def __and__(self, other):
        return up.operate(AND, self, other)

    def __rand__(self, other):
        return up.operate(AND, other, self)

    def __or__(self, other):
        return up.operate(OR, self, other)

    def __ror__(self, other):
        return up.operate(OR, other, self)

    def __xor__(self, other):
        return up.operate(XOR, self, other)

    def __rxor__(self, other):
        return up.operate(XOR, other, self)

    def __lshift__(self, other):
        return up.operate(LSHIFT, self, other)

    def __rlshift__(self, other):
        return up.operate(LSHIFT, other, self)

    def __rshift__(self, other):
        return up.operate(RSHIFT, self, other)

    def __rrshift__(self, other):
        return up.operate(RSHIFT, other, self)

    def __pow__(self, other, modulo):
        return up.operate(POW, self, other) if modulo is None else NotImplemented

    def __rpow__(self, other, modulo):
        return up.operate(POW, other, self) if modulo is None else NotImplemented
