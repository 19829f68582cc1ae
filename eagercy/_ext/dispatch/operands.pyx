"""Operand conversion: dtype inference, promotion, and everything that `convert` does not know."""

from collections.abc import Sequence

cimport numpy as cnp
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.dispatch.apply cimport apply, apply_list, cast, read_variable
from eagercy._ext.dispatch.capture cimport convert_data
from eagercy._ext.dispatch.handler cimport is_staging, placed
from eagercy._ext.dispatch.opdef cimport MAX_INPUTS, Op, OpDef, find_definition, name_op
from eagercy._ext.dispatch.recursion cimport check_stack
from eagercy._ext.dispatch.schema cimport LIST, MIXED_LIST, SINGLE, Arg, Attr
from eagercy._ext.dispatch.sparse cimport SlicesBase, densify
from eagercy._ext.dispatch.thread cimport active_state, thread_state
from eagercy._ext.kernels.native cimport MAX_RANK
from eagercy._ext.value.convert cimport EXACT, OPERAND, WEAK, Binding, data_code, widen
from eagercy._ext.value.dtype cimport (
    COMPLEX128, COMPLEX64, DTYPES, FLOAT32, FLOAT64, FLOAT_KIND, INT32, INT64, INT_KIND, NO_DTYPE, STRING_KIND, DType,
    code_of, default_float, dtype_name, dtype_of, kind, promote,
)
from eagercy._ext.value.storage cimport new_tensor
from eagercy._ext.value.tensor cimport Tensor, TensorLike, VariableBase, is_weak_float

import numpy as np

from eagercy.errors import InvalidArgumentError, OpError, _BadTypeError

cnp.import_array()

cdef list converters = []  # (priority, type, function), by priority.
cdef Py_ssize_t slow_count = 0


cdef object converter_for(value):
    for _, cls, function in converters:
        if isinstance(value, cls):
            return function
    return None


cdef bint is_array_like(value) except -1:
    return isinstance(value, (bytearray, memoryview)) or any(
        [hasattr(type(value), name) for name in ("__array__", "__array_interface__")]
    )


cdef bint convertible(object value) except -1:
    """Whether an operator should take `value`, rather than leave it to the other operand's class."""
    return (
        isinstance(value, (TensorLike, float, int, complex, list, tuple, str, bytes, SlicesBase, Sequence))
        or is_array_like(value)
        or converter_for(value) is not None
    )


cdef object simplify(value, int code, int depth):
    """Reduce anything convertible to tensors and plain data, in nested lists."""
    if type(value) is Tensor or isinstance(value, (float, int, complex, str, bytes, cnp.ndarray, np.generic)):
        return value
    if isinstance(value, VariableBase):
        return read_variable(value)
    if isinstance(value, SlicesBase):
        return densify(value)
    for _, cls, function in list(converters):
        if isinstance(value, cls):
            check_stack(b" in a conversion")
            result = function(value, dtype=None if code == NO_DTYPE else dtype_of(code), name=None, as_ref=False)
            if result is NotImplemented:
                continue
            if not isinstance(result, (Tensor, VariableBase)):
                raise _BadTypeError(f"The conversion function for {cls} returned {result!r:.60}, not a Tensor")
            return simplify(result, code, depth)
    if not isinstance(value, TensorLike) and is_array_like(value):
        check_stack(b" in a conversion")
        return np.asarray(value)
    if not isinstance(value, Sequence):
        raise _BadTypeError(f"Cannot convert {object.__repr__(value) if isinstance(value, TensorLike) else value!r:.60}"
                            f" of type {type(value).__name__} to a tensor")
    if depth >= MAX_RANK:
        raise InvalidArgumentError(f"The lists nest deeper than the rank limit of {MAX_RANK}, or in a loop")
    return [simplify(item, code, depth + 1) for item in tuple(value)]


cdef int check_room(value) except -1:
    """Lists that share their rows can describe more than memory holds. Learn that before walking them."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef int rank = 0
    while rank < MAX_RANK and type(value) in (list, tuple) and len(value):
        dims[rank], value = len(value), next(iter(value))
        rank += 1
    new_tensor(INT64, rank, dims)
    return 0


cdef int tensors_code(value, int code) except -2:
    """Promote `code` with the dtype of each tensor in a simplified value."""
    cdef int common
    if type(value) is list:
        for item in <list>value:
            code = tensors_code(item, code)
    elif type(value) is Tensor:
        common = (<Tensor>value).code if code == NO_DTYPE else promote(code, (<Tensor>value).code)
        if common == NO_DTYPE:
            raise _BadTypeError(
                f"Tensors of dtypes {dtype_name(code)} and {dtype_name((<Tensor>value).code)} do not mix; use cast"
            )
        return common
    return code


cdef list unify(list values, int code, Binding binding):
    """Convert simplified values to tensors of one dtype: `code`, or a complex one if an operand asks for it."""
    cdef list tensors = [assemble(value, code, binding) for value in values]
    code = tensors_code(tensors, code)
    return [cast(tensor, code) for tensor in tensors]


cdef Tensor assemble(value, int code, Binding binding):
    if type(value) is Tensor:
        return <Tensor>value
    cdef Tensor tensor = convert_data(value, code, binding)
    if tensor is not None:
        return tensor
    if type(value) is not list:
        raise _BadTypeError(f"No tensor dtype matches {value!r:.60} of type {type(value).__name__}")
    return apply_list(find_definition("Pack").default(), unify(value, code, binding))


cdef Tensor to_tensor(object value, int code, Binding binding):
    """Convert anything. Data takes the dtype `code`, if given; tensors keep theirs, for the caller to check.

    A weak float is like data in that it takes a dtype which holds its digits.
    """
    global slow_count
    if type(value) is Tensor:
        if is_weak_float(<Tensor>value) and (code == FLOAT64 or code == COMPLEX128):
            return cast(<Tensor>value, code)
        return <Tensor>value
    if isinstance(value, VariableBase):
        return read_variable(<VariableBase>value)
    cdef Tensor tensor = convert_data(value, code, binding)
    if tensor is not None:
        return tensor
    cdef OpDef pack = find_definition("Pack")
    cdef list rows = alike_tensors(pack, value)
    if rows is not None and code in (NO_DTYPE, (<Tensor>rows[0]).code):
        return apply_list(pack.default(), rows)
    slow_count += 1
    check_room(value)
    value = simplify(value, code, 0)
    cdef int own = tensors_code(value, NO_DTYPE)
    if own == NO_DTYPE:
        return assemble(value, code, binding)
    return assemble(value, own if code == NO_DTYPE or promote(own, code) != code else code, OPERAND)


cdef inline Binding binding_beside(PyObject* sibling) except EXACT:
    """How to convert a number that meets a tensor or variable. Its digits are of use only if that may be weak."""
    if type(<object>sibling) is not Tensor:
        return OPERAND
    if (<Tensor>sibling).weak:
        return WEAK
    # A rule is traced once for weak and other operands alike, on placeholders that no tracer stages.
    if (<Tensor>sibling).proxy == NULL or (<object>(<Tensor>sibling).proxy).wrapped is not None:
        return OPERAND
    return OPERAND if is_staging(thread_state()) else WEAK


cdef list convert_group(list values, unsigned int mask, int pinned, int default, Py_ssize_t* at_fault):
    """Convert the operands that share a dtype. Tensors decide it; failing those arrays, and then Python values.

    After an error, `at_fault` is the position of the operand that it is about.
    """
    cdef int own, code = NO_DTYPE
    cdef Py_ssize_t i, decisive = 0
    cdef list natural = [None] * len(values)
    cdef Binding binding = WEAK
    for i, value in enumerate(values):
        if isinstance(value, TensorLike):
            at_fault[0], decisive = i, i if code == NO_DTYPE else decisive
            values[i] = to_tensor(value, NO_DTYPE, OPERAND)
            code = tensors_code(values[i], code)
            if binding_beside(<PyObject*>values[i]) != WEAK:
                binding = OPERAND
    if pinned != NO_DTYPE:
        code = pinned if code == NO_DTYPE else code
    elif code == NO_DTYPE:
        for value in values:
            own = data_code(value)
            if own != NO_DTYPE:
                code = own if code == NO_DTYPE else widen(code, own)
        typed = code != NO_DTYPE
        for i, value in enumerate(values):
            if data_code(value) == NO_DTYPE:
                at_fault[0] = i
                natural[i] = to_tensor(value, NO_DTYPE, WEAK)
                own = (<Tensor>natural[i]).code
                if code == NO_DTYPE or not typed or kind(own) > kind(code):
                    code = own if code == NO_DTYPE else widen(code, own)
        if not mask >> code & 1 and not typed:
            # Plain numbers suit any op: exp(1) is a float, and [] is a list of no indices.
            if kind(code) == INT_KIND and mask >> default_float & 1:
                code = default_float
            elif mask >> INT32 & 1 and all([tensor.size == 0 for tensor in natural]):
                code = INT32
            elif default != NO_DTYPE:
                code = default
    for i, value in enumerate(values):
        at_fault[0] = i
        keep = natural[i] is not None and (<Tensor>natural[i]).code == code
        values[i] = natural[i] if keep else to_tensor(value, code, binding)
    at_fault[0] = decisive
    code = tensors_code(values, NO_DTYPE)
    if not mask >> code & 1 or pinned != NO_DTYPE and code != pinned:
        names = [dtype_name(i) for i in range(DTYPES) if (i == pinned if pinned != NO_DTYPE else mask >> i & 1)]
        raise _BadTypeError(f"has dtype {dtype_name(code)}, but must be {', '.join(names[:len(names) - 1])}"
                            f"{' or ' if len(names) > 1 else ''}{names[len(names) - 1]}")
    return [cast(tensor, code) for tensor in values]


cdef tuple convert_inputs(Op op, PyObject** args, Py_ssize_t n):
    """The general path: return the op, which may now know its lists' lengths, and the flat tensors."""
    cdef OpDef definition = op._definition
    cdef dict pinned = op.pinned or {}
    cdef dict groups = {}, numbers = dict(pinned)
    cdef list flat = [], lengths = [], owners = []
    cdef Arg arg
    cdef Attr attr
    cdef Py_ssize_t i, at_fault = 0
    if not definition.required <= n <= len(definition.inputs):
        raise _BadTypeError(f"Expected the inputs {list(definition.inputs)}, but got {n}")
    for i in range(n):
        arg = definition.inputs[i]
        value = <object>args[i]
        if arg.arity == SINGLE:
            items = [value]
        elif isinstance(value, (list, tuple)):
            items = list(value)
            lengths.append(len(items))
            if arg.arity == LIST:
                wanted = numbers.setdefault(arg.number_attr, len(items))
            else:
                wanted = len(numbers.setdefault(arg.type_attr, items))
            if len(items) != wanted or arg.arity == LIST and not items:
                raise InvalidArgumentError(f"Input '{arg.name}' has {len(items)} tensors, but needs {wanted or 'some'}")
        else:
            raise _BadTypeError(f"Input '{arg.name}' must be a list of tensors, not a {type(value).__name__}")
        for j, item in enumerate(items):
            key = (arg.type_attr or i, j if arg.arity == MIXED_LIST else None)
            groups.setdefault(key, (arg, []))[1].append(len(flat))
            flat.append(item)
            owners.append(arg)
    for (_, j), (arg, places) in groups.items():
        dtype, mask, default = arg.dtype, ~0U, None
        if dtype is None:
            attr = definition.attrs[definition.positions[arg.type_attr] - MAX_INPUTS]
            dtype, mask = pinned.get(attr.name), attr.mask
            dtype, default = (dtype, attr.default) if j is None else (dtype and dtype[j], None)
        try:
            tensors = convert_group([flat[place] for place in places], mask,
                                    NO_DTYPE if dtype is None else code_of(dtype),
                                    NO_DTYPE if default is None else code_of(default), &at_fault)
        except _BadTypeError as error:
            arg, text = owners[places[at_fault]], error.message
            raise _BadTypeError(f"Input '{arg.name}'{' ' if text.startswith('has ') else ': '}{text}") from None
        for place, tensor in zip(places, tensors):
            flat[place] = tensor
    return op.with_lengths(tuple(lengths)) if len(lengths) > 1 else op, flat


cdef inline Tensor operand(PyObject* value, Op op):
    """A tensor or a variable's value, or None for anything else."""
    if type(<object>value) is Tensor:
        return <Tensor>value
    return variable_operand(<VariableBase>value, op) if isinstance(<object>value, VariableBase) else None


cdef Tensor variable_operand(VariableBase variable, Op op):
    cdef Tensor current = variable.current
    if (current is not None and current.code == variable.read_code and current.proxy == NULL
            and not op.kernel.foreign and active_state() is None):
        return current
    return read_variable(variable)


cdef inline bint is_data_for(PyObject* value, int code) except -1:
    """Whether a value is a number or an array that can simply take its sibling's dtype."""
    cdef int own
    if type(<object>value) is float:
        return kind(code) == FLOAT_KIND
    own = INT32 if type(<object>value) is int else data_code(<object>value)
    return own != NO_DTYPE and kind(own) <= kind(code) < STRING_KIND and kind(code) >= INT_KIND


cdef inline Tensor uniform_operand(Op op, PyObject* value, int code, PyObject* sibling):
    if type(<object>value) is Tensor and (<Tensor>value).code == code:
        return <Tensor>value
    return converted_operand(op, value, code, sibling)


cdef Tensor converted_operand(Op op, PyObject* value, int code, PyObject* sibling):
    if type(<object>value) is float:
        return convert_data(<object>value, code, binding_beside(sibling))  # It fits, and so needs no costly `try`.
    cdef Tensor tensor = operand(value, op)
    if tensor is not None:
        return tensor if tensor.code == code else cast(tensor, code)
    try:
        return convert_data(<object>value, code, binding_beside(sibling))
    except OpError as error:
        name_op(error, op._definition.name)
        raise


cdef object call_uniform(Op op, PyObject** args, Py_ssize_t n):
    """The fast path: one or two operands whose common dtype the op takes. Returns NotImplemented for the rest."""
    if not 0 < n <= 2 or not op._definition.required <= n <= op.uniform:
        return NotImplemented
    if (type(<object>args[0]) is Tensor and type(<object>args[n - 1]) is Tensor
            and (<Tensor>args[0]).code == (<Tensor>args[n - 1]).code and op.mask >> (<Tensor>args[0]).code & 1):
        return apply(op, args, n)
    return call_converted(op, args, n)


cdef inline bint is_weak_operand(PyObject* value) noexcept:
    return type(<object>value) is Tensor and is_weak_float(<Tensor>value)


cdef object call_in_double(Op op, PyObject** args, Py_ssize_t weak):
    """Run an op on the weak float `args[weak]` and an array of doubles, and only then round. None declines.

    Rounding the operands first would leave nothing of `times - start`.
    """
    cdef PyObject* tensors[2]
    value = <object>args[1 - weak]
    if isinstance(value, (float, int, TensorLike)) or not op._definition.runs_in_double or not op._definition.single:
        return None
    if not isinstance(value, cnp.ndarray) and is_array_like(value) and converter_for(value) is None:
        value = np.asarray(value)
    if not cnp.PyArray_CheckExact(value) or not value.ndim or data_code(value) != FLOAT64:
        return None
    if not (op.mask >> FLOAT32 & 1 and op.mask >> FLOAT64 & 1):
        return None
    scalar, array = cast(<Tensor>args[weak], FLOAT64), to_tensor(value, FLOAT64, OPERAND)
    tensors[weak], tensors[1 - weak] = <PyObject*>scalar, <PyObject*>array
    cdef Tensor result = apply(op, tensors, 2)
    return cast(result, FLOAT32 if result.code == FLOAT64 else COMPLEX64 if result.code == COMPLEX128 else result.code)


cdef object call_converted(Op op, PyObject** args, Py_ssize_t n):
    cdef PyObject* tensors[2]
    cdef Tensor a, b = None
    cdef int code = operand_code(args[0]), other = operand_code(args[n - 1])
    if n == 2 and (is_weak_operand(args[0]) or is_weak_operand(args[1])):
        result = call_in_double(op, args, 1 if is_weak_operand(args[1]) else 0)
        if result is not None:
            return result
    if code == NO_DTYPE and other != NO_DTYPE:
        code = other if is_data_for(args[0], other) else NO_DTYPE
    elif other == NO_DTYPE and code != NO_DTYPE:
        code = code if is_data_for(args[1], code) else NO_DTYPE
    elif code != other:
        code = promote(code, other)
    if code == NO_DTYPE or not op.mask >> code & 1:
        return NotImplemented
    a = uniform_operand(op, args[0], code, args[n - 1])
    if n == 2:
        b = uniform_operand(op, args[1], code, args[0])
    tensors[0], tensors[1] = <PyObject*>a, <PyObject*>b
    return apply(op, tensors, n)


cdef list alike_tensors(OpDef definition, value):
    """A copy of a list that holds only tensors of one dtype that the op's only input takes, or else None."""
    if type(value) is not list and type(value) is not tuple or (<Arg>definition.inputs[0]).arity != LIST:
        return None
    cdef list tensors = list(value)
    for tensor in tensors:
        if type(tensor) is not Tensor or (<Tensor>tensor).code != (<Tensor>tensors[0]).code:
            return None
    return tensors if tensors and definition.masks[0] >> (<Tensor>tensors[0]).code & 1 else None


cdef list convert_simple(Op op, PyObject** args, Py_ssize_t n):
    """Convert the inputs without the general path's bookkeeping, or return None if that takes any thought."""
    cdef OpDef definition = op._definition
    cdef int codes[MAX_INPUTS]
    cdef Py_ssize_t i, j
    cdef int code, own
    cdef bint alone
    cdef Binding binding
    cdef Arg arg
    cdef Tensor tensor
    if op.pinned is not None or not definition.required <= n <= len(definition.inputs):
        return None
    if definition.lists:
        return alike_tensors(definition, <object>args[0]) if n == 1 else None
    cdef list tensors = [None] * n
    for i in range(n):
        codes[i] = operand_code(args[i])
    for i in range(n):
        arg = <Arg>definition.inputs[i]
        code = NO_DTYPE if arg.dtype is None else (<DType>arg.dtype).code
        alone, binding = True, WEAK
        for j in range(n):
            if j == i or arg.type_attr is None or (<Arg>definition.inputs[j]).type_attr is not arg.type_attr:
                continue
            alone = False
            if codes[j] != NO_DTYPE:
                if code != NO_DTYPE and code != codes[j]:
                    return None
                code, binding = codes[j], binding_beside(args[j])
        own = codes[i]
        if own == NO_DTYPE:
            if code == NO_DTYPE and not alone:
                return None
            try:
                tensor = convert_data(<object>args[i], code, binding)
            except OpError:
                return None
            if tensor is None:
                return None
            tensors[i], own = tensor, tensor.code
        if code != NO_DTYPE and own != code or not definition.masks[i] >> own & 1:
            return None
    for i in range(n):
        if tensors[i] is None:
            tensors[i] = operand(args[i], op)
    return tensors


cdef object call(Op op, PyObject** args, Py_ssize_t n):
    """Run an op on one operand per declared input."""
    result = call_uniform(op, args, n)
    if result is not NotImplemented:
        return result
    cdef list tensors = convert_simple(op, args, n)
    if tensors is None:
        try:
            op, tensors = convert_inputs(op, args, n)
        except OpError as error:
            name_op(error, op._definition.name)
            raise
    return apply(op, PySequence_Fast_ITEMS(tensors), len(tensors))


def convert_to_tensor(value, dtype=None, dtype_hint=None, name=None):
    """Return `value` as a tensor. A tensor is returned as it is, and must already have `dtype`.

    `dtype_hint` is used where the value can take it. Without `dtype`, a Python float keeps its digits for float64
    tensors, as an op's operand does.
    """
    cdef int code = NO_DTYPE if dtype is None else code_of(dtype)
    if code == NO_DTYPE and dtype_hint is not None:
        code = code_of(dtype_hint)
        try:
            return to_tensor(value, code, WEAK)
        except InvalidArgumentError:
            return to_tensor(value, NO_DTYPE, WEAK)
    cdef Tensor tensor = to_tensor(value, code, WEAK if code == NO_DTYPE else EXACT)
    if code != NO_DTYPE and tensor.code != code:
        raise _BadTypeError(f"Expected dtype {dtype_name(code)}, but the tensor has {dtype_name(tensor.code)}; "
                            "use cast")
    return tensor if isinstance(value, TensorLike) else placed(tensor)


def convert_together(*values):
    """Convert values to tensors of one dtype, as an op does with operands that share it."""
    cdef Py_ssize_t at_fault
    return convert_group(list(values), ~0U, NO_DTYPE, NO_DTYPE, &at_fault) if values else []


def slow_conversions():
    """Return how many values have needed the general conversion path."""
    return slow_count


def register_tensor_conversion_function(base_type, conversion_func, priority=100):
    """Teach every op to take instances of `base_type`, a class or a tuple of classes.

    `conversion_func(value, dtype=None, name=None, as_ref=False)` returns a tensor, or NotImplemented to pass. Functions
    with a lower `priority` are tried first.
    """
    for cls in base_type if isinstance(base_type, tuple) else (base_type,):
        if not isinstance(cls, type):
            raise TypeError(f"base_type must be a class or a tuple of classes, not {cls!r}")
        if issubclass(cls, (int, float, complex, str, bytes, np.generic, np.ndarray, TensorLike)):
            raise TypeError(f"The conversion of {cls.__name__} cannot be replaced")
    if not callable(conversion_func):
        raise TypeError(f"conversion_func must be callable, not {conversion_func!r}")
    converters.append((int(priority), base_type, conversion_func))
    converters.sort(key=lambda entry: entry[0])
