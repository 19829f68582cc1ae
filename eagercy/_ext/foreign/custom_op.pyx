"""The per-call side of `custom_op`: its entry, the kernel around a Python callable, and the call of its rule."""

cimport cython
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff.user_rule cimport block
from eagercy._ext.dispatch.apply cimport apply, apply2, apply_list, cast, shape_tensor
from eagercy._ext.dispatch.capture cimport INLINE, OPAQUE, Capture, open_capture
from eagercy._ext.dispatch.handler cimport is_staging
from eagercy._ext.dispatch.opdef cimport Kernel, Op, OpDef, find_definition, name_op
from eagercy._ext.dispatch.operands cimport to_tensor
from eagercy._ext.dispatch.recorder cimport record
from eagercy._ext.dispatch.schema cimport Attr, parse_arg, parse_attr
from eagercy._ext.dispatch.thread cimport ThreadState, active_state, is_intercepted, thread_state
from eagercy._ext.dispatch.vectorcall cimport FastCallable, keywords_of, positional_count
from eagercy._ext.foreign.py_func cimport (
    ForeignKernel, TensorKernel, block_rebuilt, call_user, checked_result, user_array,
)
from eagercy._ext.value.convert cimport EXACT, OPERAND, WEAK
from eagercy._ext.value.dtype cimport NO_DTYPE, is_inexact, kind
from eagercy._ext.value.nest cimport flatten, is_nested
from eagercy._ext.value.storage cimport alias
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, TensorLike, VariableBase, as_list, same_shape

from eagercy._ext.dispatch.apply import record_op
from eagercy._ext.value.storage import string_scalar
from eagercy.errors import OpError, _BadTypeError


class Saved(bytes):
    """Holds any `value`. As bytes it can live in a string tensor, and so cross traces, loops and batches."""


def carrying(value):
    """Return a string scalar whose item is a `Saved` with this value."""
    saved = Saved()
    saved.value = value
    return string_scalar(saved)


@cython.final
cdef class CallableKernel(ForeignKernel):
    """Calls `function(*inputs, **attrs)`, whose results tell the number and dtypes of the outputs.

    For a handler that must know them sooner, `forecast` makes a promise, to which this kernel then holds the results.
    """

    cdef readonly object function
    cdef readonly object held  # The attributes of a call that runs later, if any of them can change.
    cdef object forecast
    cdef bint numpy, saves
    cdef unsigned long long last_seen
    cdef dict promised

    def __cinit__(self, function, bint numpy, forecast):
        self.function, self.numpy, self.forecast, self.foreign = function, numpy, forecast, True
        self.saves = forecast.saves

    def output_dtypes(self, Op op not None, list inputs not None):
        """Promise the outputs' dtypes for inputs with these dtypes."""
        dtypes = self.forecast.dtypes(op, inputs)
        self.promised = (self.promised or {}) | {tuple([x.dtype for x in inputs]): dtypes}
        if len(dtypes) != 1:
            declare_several(op._definition)
        return dtypes

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef bint watched = op._definition._runs_ops and active_state() is not None
        cdef list inputs = as_list(args, n)
        cdef list outputs = self.compute_watched(op, inputs) if watched else self.compute(op, inputs)
        return outputs[0] if op._definition.single else outputs

    cdef list compute(self, Op op, list inputs):
        cdef str name = op._definition.name
        cdef int code = first_inexact(inputs)
        cdef list outputs = []
        cdef tuple arguments = tuple([user_array(x) for x in inputs] if self.numpy else inputs)
        if self.held is None:
            result = call_user(self.function, arguments, op._attrs, name)
        else:
            result = self.held.call(call_with_attrs, self.function, arguments, name)
        if self.saves:
            if not isinstance(result, tuple) or len(result) != 2:
                raise _BadTypeError(f"With saves=True the callable must return (result, saved), not {result!r:.80} "
                                    f"[Op:{name}]")
            result, saved = result
        if isinstance(result, tuple) or type(result) is list and any([hasattr(item, "ndim") for item in result]):
            values = tuple(result)
        else:
            values = () if result is None else (result,)
        for i, value in enumerate(values):
            tensor = checked_result(value, code if type(value) is float else NO_DTYPE, False, i, name)
            outputs.append(alias(tensor) if tensor is value and not op._definition._runs_ops else tensor)
        if self.saves:
            outputs.append(carrying(saved))
        cdef unsigned long long seen = digest(outputs, digest(inputs, 1))
        if self.promised is not None:
            self.forecast.check(op, inputs, outputs, self.promised.get(tuple([x.dtype for x in inputs])))
        if seen != self.last_seen:
            self.forecast.remember(inputs, outputs)
            self.last_seen = seen
        if len(outputs) != 1:
            declare_several(op._definition)
        return outputs

    cdef list compute_watched(self, Op op, list inputs):
        """Run a tensor callable where the recorders see its ops, and record it by its rule if it has one."""
        cdef bint ruled = op._definition._rule is not None
        cdef Capture capture = open_capture(OPAQUE, inputs) if ruled else open_capture(INLINE, [self.function])
        try:
            outputs = self.compute(op, inputs)
        finally:
            capture.close()
        if ruled:
            outputs = [alias(output) for output in outputs]
            if op._definition.differentiable and first_inexact(outputs) != NO_DTYPE:
                record(thread_state(), 0, op, None, PySequence_Fast_ITEMS(inputs), len(inputs),
                       PySequence_Fast_ITEMS(outputs), len(outputs))
            else:
                record_op(op, inputs, outputs)
            if capture.captured is not None:
                outputs = block_captured(op._definition.name, capture.captured, inputs, outputs)
        elif capture.leak is not None:
            outputs = block_rebuilt(capture.leak, outputs, self.function, f"op {op._definition.name}")
        return outputs


def call_with_attrs(function, tuple arguments not None, str name, /, **attrs):
    return call_user(function, arguments, attrs, name)


def callable_of(Op op not None):
    """Return the user's callable that an op runs, or None."""
    if isinstance(op.kernel, TensorKernel) and op.kernel.foreign:
        return (<TensorKernel>op.kernel).function
    return op._callable


def with_callable(Op op not None, function):
    """Return a copy of an op that has a user's callable, with another in its place."""
    cdef Op result = Op.__new__(Op, op._definition)
    cdef CallableKernel old, new
    result._attrs, result.pinned, result.lengths = op._attrs, op.pinned, op.lengths
    result.uniform, result.mask, result.kernel = op.uniform, op.mask, op.kernel
    if type(op.kernel) is CallableKernel:
        old = <CallableKernel>op.kernel
        result.kernel = new = CallableKernel(function, old.numpy, old.forecast)
        new.held, new.promised = old.held, old.promised
    elif isinstance(op.kernel, TensorKernel):
        result.kernel = type(op.kernel)(function)
    else:
        result._attrs = op._attrs | {"func": function}
    return result


cdef list block_captured(str name, dict captured, list inputs, list outputs):
    for tensor in inputs:
        captured.pop(id(tensor), None)
    message = (f"The rule of {name} gives no gradient for a variable or tracked tensor that the op closes over. Pass "
               "it as an argument, or wrap it in stop_gradient.")
    return [block(output, list(captured.values()), message) for output in outputs]


cdef unsigned long long digest(list tensors, unsigned long long value) noexcept:
    for tensor in tensors:
        value = value * 37 + (<Tensor>tensor).code + 1
    return value * 37


cdef int first_inexact(list values) noexcept:
    for value in values:
        if type(value) is Tensor and is_inexact((<Tensor>value).code):
            return (<Tensor>value).code
    return NO_DTYPE


cdef int declare_several(OpDef definition) except -1:
    """An op is taken to have one output until it shows otherwise."""
    if definition.single:
        declare_outputs(definition, ["outputs"], True)
    return 0


cpdef declare_outputs(OpDef definition, list names, bint is_list=False):
    """Declare outputs whose dtypes no attribute holds, since the kernel tells them."""
    by_name = {"Tout": parse_attr("Tout: list(type)" if is_list else "Tout: type")}
    definition.outputs = tuple([parse_arg(f"{name}: Tout", by_name) for name in names])
    definition.single = len(names) == 1 and not is_list


def set_defaults(OpDef definition not None, dict defaults not None):
    """Give attributes defaults that a declaration's text cannot spell."""
    for attr in definition.attrs:
        if attr.name in defaults:
            (<Attr>attr).default, (<Attr>attr).has_default = defaults[attr.name], True


def set_runs_ops(OpDef definition not None, bint inline):
    """Say whether the recorders see the ops that an op's kernel runs."""
    definition._runs_ops = inline


@cython.final
@cython.trashcan(True)
cdef class CustomOp(FastCallable):
    """An op made by `custom_op`. Call it with tensors by position and attributes by keyword."""

    cdef readonly OpDef definition
    cdef readonly object _signature
    cdef Op plain  # With the default attributes, if all have one.
    cdef dict defaults
    cdef Py_ssize_t fewest, most
    cdef bint saves  # The op's last output is for its rules alone.
    cdef dict __dict__
    cdef object __weakref__

    def __cinit__(self, OpDef definition not None, signature):
        self.entry, self.definition, self._signature = enter, definition, signature
        self.defaults, self.fewest, self.most = signature.defaults, signature.fewest, signature.most
        self.saves = signature.saves
        if not signature.required:
            self.plain = self.bind({}, False)

    def __repr__(self):
        return f"<custom op {self.definition.name}>"

    def _all_outputs(self, list inputs not None, dict attrs not None):
        """Run the op, and return a list of its outputs that ends with what it saves, if it does."""
        result = self.call(list(inputs), dict(attrs))
        return [result] if type(result) is Tensor else result

    cdef Op bind(self, dict attrs, bint handled):
        cdef Op op = Op.__new__(Op, self.definition)
        cdef CallableKernel shared
        op._attrs = self.defaults | attrs
        op.kernel = <Kernel?>self.definition.kernel
        if type(op.kernel) is CallableKernel and (handled or (<CallableKernel>op.kernel).promised is not None
                                                  or self.plain is None):
            # A promise to one handler must not bind other calls.
            shared = <CallableKernel>op.kernel
            op.kernel = CallableKernel(shared.function, shared.numpy, shared.forecast)
        return op

    cdef object call(self, list values, dict attrs):
        cdef str name = self.definition.name
        label = attrs.pop("name", None)
        if not self.fewest <= len(values) <= self.most or self.plain is None or attrs.keys() - self.defaults.keys():
            values, attrs = self._signature.bind(values, attrs)
        for key, value in attrs.items():
            for leaf in flatten(value) if is_nested(value) else (value,):
                if isinstance(leaf, TensorLike):
                    raise _BadTypeError(f"Attribute '{key}' holds a {type(leaf).__name__}, which would get no "
                                        f"gradient; make it a positional argument [Op:{name}]")
        try:
            convert_operands(values, self._signature.integer_inputs)
        except OpError as error:
            name_op(error, name)
            raise
        cdef ThreadState state = active_state()
        cdef bint handled = state is not None and len(state.handlers)
        for tensor in values:
            handled |= (<Tensor>tensor).proxy != NULL
        cdef Op op = self.bind(attrs, handled) if attrs or handled or self.plain is None else self.plain
        if handled and op._attrs and type(op.kernel) is CallableKernel:
            hold_attrs(op, self._signature, state is not None and is_staging(state))
        if state is not None:
            state.op_name = label
        return apply_list(op, values)


cdef int hold_attrs(Op op, signature, bint staging) except -1:
    """Keep the attributes of an op, which has a kernel of its own, if a trace or an executor may run it later."""
    cdef CallableKernel kernel = <CallableKernel>op.kernel
    if staging or not kernel.forecast.runs_at_once:
        held = signature.keeper.hold(op._attrs)
        if held.copies:
            kernel.held = held
            # A default stays the same object, which is how it is told from a value that was given.
            given = {k: v for k, v in held.copies.items() if op._attrs[k] is not signature.defaults.get(k)}
            op._attrs = op._attrs | given
    return 0


cdef int convert_operands(list values, integer_inputs) except -1:
    """Tensors and arrays keep their dtypes. A Python number, or a list of floats, takes that of the first of them."""
    cdef Py_ssize_t i
    cdef Tensor tensor
    for i, value in enumerate(values):
        if type(value) not in (int, float, complex, list, tuple):
            values[i] = to_tensor(value, NO_DTYPE, EXACT)
    cdef int code = first_inexact(values)
    for i, value in enumerate(values):
        if type(value) is Tensor:
            continue
        if type(value) in (list, tuple):
            tensor = to_tensor(value, NO_DTYPE, EXACT)
            values[i] = to_tensor(value, code, OPERAND) if is_inexact(tensor.code) and code != NO_DTYPE else tensor
        else:
            values[i] = to_tensor(value, NO_DTYPE if i in integer_inputs else code, WEAK)
    return 0


cdef object enter(object custom, PyObject** args, size_t nargsf, PyObject* kwnames):
    cdef Py_ssize_t i, n = positional_count(nargsf)
    cdef Op op = (<CustomOp>custom).plain
    cdef bint direct = (kwnames == NULL and op is not None and not is_intercepted(active_state())
                        and (<CustomOp>custom).fewest <= n <= (<CustomOp>custom).most)
    for i in range(n):
        direct = direct and type(<object>args[i]) is Tensor and (<Tensor>args[i]).proxy == NULL
    if direct:
        result = apply(op, args, n)
    else:
        result = (<CustomOp>custom).call(as_list(args, n), keywords_of(args, n, kwnames))
    if (<CustomOp>custom).saves:
        result = [] if type(result) is Tensor else result[:len(result) - 1]
    if type(result) is Tensor:
        return result
    return result[0] if len(result) == 1 else tuple(result) or None


@cython.final
cdef class BoundRule:
    """`rule(g, out, *inputs)` as the sweep calls it. An `elementwise` one need not undo broadcasting."""

    cdef object rule
    cdef bint elementwise

    def __cinit__(self, rule, bint elementwise):
        self.rule, self.elementwise = rule, elementwise

    def __call__(self, list grads not None, list outputs not None, list inputs not None):
        arguments = [*grads, *outputs] if len(outputs) == 1 else [tuple(grads), tuple(outputs)]
        given = self.rule(*arguments, *inputs)
        if not self.elementwise or not outputs:
            return given
        gradients = list(given) if isinstance(given, (list, tuple)) else [given]
        if len(gradients) == len(inputs):
            for i, x in enumerate(inputs):
                if isinstance(gradients[i], (Tensor, VariableBase)) and is_inexact((<Tensor?>x).code):
                    gradients[i] = fit(to_tensor(gradients[i], NO_DTYPE, EXACT), x, outputs[0], len(inputs) > 1)
        return gradients


cdef Tensor fit(Tensor gradient, Tensor x, Tensor out, bint broadcasts):
    """Bring a gradient that is like the output to the shape and precision of its input."""
    cdef bint like_output = same_shape(gradient, out) or out.count == UNKNOWN or gradient.count == UNKNOWN
    if broadcasts and like_output and not same_shape(gradient, x):
        gradient = apply2(find_definition("SumTo").default(), gradient, shape_tensor(x))
    return cast(gradient, x.code) if gradient.code == out.code and kind(out.code) == kind(x.code) else gradient
