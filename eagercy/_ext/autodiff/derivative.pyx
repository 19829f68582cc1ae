"""How nodes compute gradients: by a traced rule, by calling a user's function, or not at all."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.ref cimport Py_INCREF, PyObject
from libc.string cimport memset

from eagercy._ext.autodiff.list_derivatives cimport ListDerivative
from eagercy._ext.autodiff.node cimport RULE, SHAPE, VALUE, Derivative, TapeNode, node_saves
from eagercy._ext.autodiff.routine cimport Routine
from eagercy._ext.dispatch.capture cimport DERIVATIVE, Capture, open_capture
from eagercy._ext.dispatch.opdef cimport RECENT_DERIVATIVES, Op
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.sparse cimport SlicesBase, new_slices
from eagercy._ext.dispatch.thread cimport active_state
from eagercy._ext.value.convert cimport OPERAND
from eagercy._ext.value.dtype cimport dtype_name, is_inexact
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, known_shape_of, same_shape

from eagercy._base.source import user_line
from eagercy.errors import InvalidArgumentError, _BadTypeError

cdef extern from "Python.h":
    object PyObject_Vectorcall(object callable, PyObject** args, size_t nargsf, PyObject* kwnames)

cdef enum:
    MAX_DERIVATIVES = 256
    PACKED_INPUTS = 4
    TRACED_OPERANDS = 5  # An op with a list derivative is traced only up to this many inputs and outputs.


@cython.final
cdef class TracedDerivative(Derivative):
    """`routine` takes the incoming derivatives and then `saves`, which are `(source, is only the shape)` pairs.

    With `pins`, it takes the op's only output between the two.
    """

    def __cinit__(self, Routine routine not None, list saves not None, bint pins):
        self.routine, self.pins = routine, pins
        self.adds_in_place = not pins and routine.adds_in_place()
        self.reserve(len(saves))
        for source, only_shape in saves:
            self.add_save(source, SHAPE if only_shape else VALUE)

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        cdef PyObject* first[2]
        if self.output_codes is not None:
            return self.routine.run(grads, len(self.output_codes), node_saves(node), wanted, results)
        first[0], first[1] = grads[0], node.tensor
        return self.routine.run(first, 1 + self.pins, node_saves(node), wanted, results)


@cython.final
cdef class CustomDerivative(Derivative):
    # It saves the shapes of several outputs, the inputs' shapes, and if it takes values the inputs and several outputs.

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        if active_state() is None:
            return call_rule(self, None, node, grads, wanted, results)
        cdef Capture body = open_capture(DERIVATIVE, None)
        try:
            return call_rule(self, body, node, grads, wanted, results)
        finally:
            body.close()


cdef int call_rule(CustomDerivative derivative, Capture body, TapeNode* node, PyObject** grads, const char* wanted,
                   PyObject** results) except -1:
    cdef Py_ssize_t i, n = node.inputs, m = 1 if derivative.output_codes is None else len(derivative.output_codes)
    cdef PyObject** shapes = node_saves(node) + (0 if derivative.output_codes is None else m)
    cdef const char* codes = PyBytes_AS_STRING(derivative.input_codes)
    try:
        if derivative.takes_values:
            outputs = [<object>node.tensor] if derivative.pins else [<object>shapes[2 * n + i] for i in range(m)]
            given = derivative.function([<object>grads[i] for i in range(m)], outputs,
                                  [<object>shapes[n + i] for i in range(n)])
        else:
            given = PyObject_Vectorcall(derivative.function, grads, m, NULL)
    except Exception as error:
        error.add_note(f"Raised by the gradient rule of {derivative.name}.")
        raise
    cdef tuple gradients = None if n == 1 and type(given) is Tensor else one_per_input(derivative, given, n)
    for i in range(n):
        gradient = given if gradients is None else gradients[i]
        if type(gradient) is Blocked:
            if wanted[i]:
                raise LookupError((<Blocked>gradient).message)
        elif gradient is not None and is_inexact(codes[i]):
            gradient = checked_derivative(derivative, "gradient for input", i, gradient, codes[i], <object>shapes[i])
            if wanted[i]:
                if body is not None:
                    gradient = body.guard(gradient, derivative.name)
                Py_INCREF(gradient)
                results[i] = <PyObject*>gradient
    return 0


cdef tuple one_per_input(CustomDerivative derivative, object given, Py_ssize_t n):
    cdef tuple gradients = tuple(given) if isinstance(given, (list, tuple)) else (given,)
    if len(gradients) == 2 and type(gradients[1]) is list and not gradients[1] and not derivative.takes_values:
        # A rule that provides for `variables` may answer for none.
        gradients = tuple(gradients[0]) if isinstance(gradients[0], (list, tuple)) else gradients[:1]
    if len(gradients) != n:
        raise InvalidArgumentError(
            f"The gradient rule returned {len(gradients)} gradients for {n} inputs [Op:{derivative.name}]"
        )
    return gradients


@cython.final
cdef class Blocked(Derivative):
    """A user's rule may also return one in place of a gradient, which is an error only if that is wanted."""

    def __cinit__(self, str message not None, name=None):
        self.kind = RULE
        self.message, self.name = message, name

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        raise LookupError(self.message)


cdef bint fits(Tensor tensor, Tensor shape, int first) noexcept:
    """Whether a tensor can have this shape, from the axis `first` on, as far as both are known."""
    cdef int i
    if shape.proxy != NULL or tensor.rank == UNKNOWN:
        return shape.count == UNKNOWN or tensor.rank == UNKNOWN or tensor.rank == shape.count
    if tensor.rank != shape.count:
        return False
    for i in range(first, tensor.rank):
        if tensor.dims[i] != UNKNOWN and tensor.dims[i] != (<long long*>shape.data)[i]:
            return False
    return True


cdef object checked_derivative(CustomDerivative derivative, str what, Py_ssize_t index, object value, int code, object shape):
    """Convert what a user's rule returned, and make sure that it has the dtype and the shape that it must."""
    cdef bint sparse = isinstance(value, SlicesBase) and (<SlicesBase>value).values is not None
    cdef Tensor tensor
    try:
        tensor = (<SlicesBase>value).values if sparse else to_tensor(value, code, OPERAND)
    except InvalidArgumentError as error:
        raise _BadTypeError(f"The rule's {what} {index} is not usable: {error} [Op:{derivative.name}]") from None
    if tensor.code != code:
        raise _BadTypeError(f"The rule's {what} {index} has dtype {dtype_name(tensor.code)}, but must have "
                            f"{dtype_name(code)} [Op:{derivative.name}]")
    if not fits(tensor, shape, sparse):
        wanted = tuple(shape.tolist()) if (<Tensor>shape).proxy == NULL else f"rank {shape.size}"
        raise InvalidArgumentError(f"The rule's {what} {index} has shape {known_shape_of(tensor)}, but must have "
                                   f"{wanted} [Op:{derivative.name}]")
    return new_slices(tensor, (<SlicesBase>value).indices, shape) if sparse else tensor


cdef bytes codes_of(PyObject** tensors, Py_ssize_t count):
    cdef bytes codes = PyBytes_FromStringAndSize(NULL, count)
    cdef Py_ssize_t i
    for i in range(count):
        PyBytes_AS_STRING(codes)[i] = (<Tensor>tensors[i]).code
    return codes


cdef CustomDerivative custom_derivative(object name, object function, object forward, bint takes_values,
                        PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m):
    cdef CustomDerivative derivative = CustomDerivative.__new__(CustomDerivative)
    cdef Py_ssize_t i
    derivative.name, derivative.function, derivative.forward, derivative.takes_values = name, function, forward, takes_values
    derivative.collectable = True
    derivative.pins = takes_values and m == 1
    derivative.input_codes = codes_of(args, n)
    derivative.reserve(2 * (n + m))
    if m != 1:
        derivative.output_codes = codes_of(outs, m)
        for i in range(m):
            derivative.add_save(n + i, SHAPE)
    for i in range(n):
        derivative.add_save(i, SHAPE)
    if takes_values:
        for i in range(n + (0 if derivative.pins else m)):
            derivative.add_save(i, VALUE)
    return derivative


cdef inline unsigned int describe(PyObject* tensor, bint is_tracked, bint full_shape) noexcept:
    """Twelve bits for all that a traced rule may depend on in one operand."""
    return (<Tensor>tensor).code | ((<Tensor>tensor).rank + 1) << 4 | is_tracked << 10 | full_shape << 11


cdef inline bint full_shape(PyObject** args, Py_ssize_t n, Py_ssize_t index, PyObject* out) noexcept:
    """Whether an operand of an elementwise op is known not to have been broadcast."""
    cdef Py_ssize_t i
    if same_shape(<Tensor>args[index], <Tensor>out):
        return True
    for i in range(n):
        if i != index and (<Tensor>args[i]).rank != 0:
            return False
    return True


cdef int forget_derivatives(Op op) except -1:
    # Making and dropping objects can run code that derivatives this op, so neither happens while the fields disagree.
    cdef dict fresh = {}
    rule = op._definition._rule
    cdef bint elementwise = rule is not None and rule.elementwise
    old_rule, old_derivatives = op.traced_rule, op.derivatives
    memset(op.recent_keys, 0, sizeof(op.recent_keys))
    op.traced_rule, op.elementwise, op.derivatives = rule, elementwise, fresh
    del old_rule, old_derivatives
    return 0


cdef Derivative long_list_derivative(Op op, bint forward, PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m):
    """A derivative for one run of an op on a long list. Forward mode saves nothing, and can simply call the rule."""
    cdef Py_ssize_t i
    rule = op.traced_rule
    if forward:
        backward, tangent = rule.bind(op)
        return custom_derivative(op._definition.name, backward, tangent, True, args, n, outs, m)
    cdef ListDerivative derivative = <ListDerivative?>rule.list_derivative()
    derivative.op, derivative.name = op, op._definition.name
    derivative.reserve(n + m)
    if m != 1:
        derivative.output_codes = codes_of(outs, m)
        for i in range(m):
            derivative.add_save(n + i, SHAPE)
    derivative.prepare(args, n)
    return derivative


cdef Derivative derivative_for(Op op, bint forward, const char* tracked, PyObject** args, Py_ssize_t n,
                   PyObject** outs, Py_ssize_t m):
    """The derivative for one run of an op. For `forward` mode, a traced derivative's routine maps tangents instead."""
    cdef unsigned long long packed = 0
    cdef unsigned short* words
    cdef Py_ssize_t i, slot = 0
    if op.traced_rule is not op._definition._rule or op.derivatives is None or len(op.derivatives) >= MAX_DERIVATIVES:
        forget_derivatives(op)
    if m == 1 and n <= PACKED_INPUTS:
        packed = 1 | forward << 1 | n << 2 | describe(outs[0], False, False) << 5
        for i in range(n):
            packed |= <unsigned long long>describe(
                args[i], tracked[i], op.elementwise and tracked[i] and full_shape(args, n, i, outs[0])
            ) << (15 + 12 * i)
        slot = (packed * 0x9E3779B97F4A7C15ULL >> 40) % RECENT_DERIVATIVES
        if op.recent_keys[slot] == packed:
            return <Derivative>op.recent_derivatives[slot]
        key = packed
    elif n + m > TRACED_OPERANDS and getattr(op.traced_rule, "list_derivative", None) is not None:
        return long_list_derivative(op, forward, args, n, outs, m)
    else:
        text = PyBytes_FromStringAndSize(NULL, 2 * (n + m))
        words = <unsigned short*>PyBytes_AS_STRING(text)
        for i in range(n):
            words[i] = describe(args[i], tracked[i], op.elementwise and full_shape(args, n, i, outs[0]))
        for i in range(m):
            words[n + i] = describe(outs[i], False, False)
        key = (forward, n, text)

    rule, derivatives = op.traced_rule, op.derivatives
    if rule is None:
        return Blocked(
            f"No gradient can cross {op._definition.name} at {user_line()}, since it has no gradient rule. Give it "
            "one with custom_gradient or with custom_op and defgrad, write it in eagercy's ops, or cut the path "
            "with stop_gradient.",
            op._definition.name,
        )
    cdef Derivative derivative = derivatives.get(key)
    if derivative is None:
        if not rule.traced:
            backward, tangent = rule.bind(op)
            return custom_derivative(op._definition.name, backward, tangent, True, args, n, outs, m)
        derivative = <TracedDerivative?>rule.trace(
            op, forward, [<object>args[i] for i in range(n)], [<object>outs[i] for i in range(m)],
            [tracked[i] != 0 for i in range(n)], [op.elementwise and full_shape(args, n, i, outs[0]) for i in range(n)],
        )
        derivative.output_codes = codes_of(outs, m) if m != 1 else None
        (<TracedDerivative>derivative).name = op._definition.name
        derivative = derivatives.setdefault(key, derivative)
    if packed and derivatives is op.derivatives:
        op.recent_keys[slot], op.recent_derivatives[slot] = packed, <PyObject*>derivative
    return derivative
