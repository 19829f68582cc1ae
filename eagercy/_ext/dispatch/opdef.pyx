"""Op definitions, and ops prepared from them."""

cimport cython
from cpython.object cimport PyObject

from eagercy._ext.dispatch.schema cimport (
    ANY_ATTR, FLOAT_ATTR, FUNC_ATTR, LIST, MIXED_LIST, SINGLE, TYPE_ATTR, Arg, Attr, parse_arg, parse_attr,
)
from eagercy._ext.dispatch.vectorcall cimport FastCallable
from eagercy._ext.value.dtype cimport FLOAT32, FLOAT64, DType, complex_code, dtype_of, is_inexact, real_code
from eagercy._ext.value.operators cimport up
from eagercy._ext.value.tensor cimport VariableBase

from eagercy.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError, OpError, _BadTypeError

cdef enum:
    MAX_PREPARED = 512
    MEMO_SIZE = 256
    MAX_OUTPUTS = 1 << 26

cdef dict definitions = {}
cdef set reserved_names = set()
# Recent ops, each followed by the objects that were given for its attributes. The list itself marks a gap.
cdef list memo = [None] * MEMO_SIZE
cdef tuple EFFECTS = (None, "read", "write", "draw", "external")
cdef tuple KINDS = (None, "copy", "reshape", "shape", "chain", "python", "limits", "graph", "macro", "split")


cdef class Kernel:
    """What computes an op's values.

    An op takes an instance, or a subclass to instantiate with the attributes as keywords when the op is prepared.
    """

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        raise NotImplementedError

    cdef bint add_to(self, Op op, PyObject* total, PyObject** args, Py_ssize_t n) except -1:
        return False

    cdef bint run_in_place(self, Op op, PyObject** args, Py_ssize_t n) except -1:
        return False

    cdef object block_hidden(self, Op op, list hidden, object result):
        return result


@cython.final
cdef class OpDef(FastCallable):
    """An op's declaration. Calling it with inputs and attributes runs the op."""

    def __cinit__(self, str name not None, inputs, outputs, attrs, kernel, *, infer, builtin, effect=None, kind=None,
                  runs_ops=False):
        cdef Arg arg
        if effect not in EFFECTS or kind not in KINDS:
            raise ValueError(f"The effect of {name} must be one of {EFFECTS}, and its kind one of {KINDS}")
        self.entry = up.call_definition
        self.name, self.kernel, self._infer, self._builtin = name, kernel, infer, builtin
        self._effect, self._kind, self._runs_ops = effect, kind, runs_ops
        self.stateful, self.reads_variable = effect is not None, effect == "read"
        self._foreign = not builtin or kind == "python"
        self.compound = kind in ("graph", "macro")
        self.differentiable = True
        self.prepared = {}
        self.attrs = tuple([parse_attr(text) for text in attrs])
        by_name = {attr.name: attr for attr in self.attrs}
        self.inputs = tuple([parse_arg(text, by_name) for text in inputs])
        self.outputs = tuple([parse_arg(text, by_name) for text in outputs])
        if len(self.inputs) > MAX_INPUTS or len(self.attrs) > MAX_ATTRS:
            raise ValueError(f"{name} is over the limit of {MAX_INPUTS} inputs or attributes; use a list input")
        self.positions = {arg.name: i for i, arg in enumerate(self.inputs)}
        self.positions.update({attr.name: MAX_INPUTS + i for i, attr in enumerate(self.attrs)})
        if len(self.positions) != len(self.inputs) + len(self.attrs) or "name" in self.positions:
            raise ValueError(f"The inputs and attributes of {name} need distinct names other than 'name'")
        for i, arg in enumerate(self.inputs):
            self.lists += arg.arity != SINGLE
            self.required += not arg.optional
            self.masks[i] = (<Attr>by_name[arg.type_attr]).mask if arg.dtype is None else 1U << (<DType>arg.dtype).code
            if arg.part is not None or not arg.optional and self.required != i + 1:
                raise ValueError(f"{name} cannot have the input {arg!r} there: optional inputs come last")
        if self.lists and self.required != len(self.inputs):
            raise ValueError(f"{name} cannot have both list inputs and optional inputs")
        self.inferred = frozenset([arg.type_attr for arg in self.inputs] + [arg.number_attr for arg in self.inputs])
        self.single = len(self.outputs) == 1 and not self.outputs[0].is_list
        # Keeping an op would keep a callable or an arbitrary object alive.
        self.cacheable = not any([(<Attr>attr).kind in (FUNC_ATTR, ANY_ATTR) for attr in self.attrs])
        self.runs_in_double = self._pure and not runs_ops and kind != "limits" and is_generic(self)

    def __repr__(self):
        return f"<op {self.name}: inputs={list(self.inputs)}, outputs={list(self.outputs)}, attrs={list(self.attrs)}>"

    @property
    def _pure(self):
        """Whether the op may run at any time, anywhere and any number of times."""
        return not self.stateful and not self._foreign and not self.compound

    def _set_rule(self, rule, bint differentiable=True):
        self._rule, self.differentiable = rule, differentiable

    def _prepare(self, /, **attrs):
        cdef PyObject* given[MAX_ATTRS]
        cdef Py_ssize_t i
        for i in range(len(self.attrs)):
            given[i] = NULL
        for key, value in attrs.items():
            i = self.positions.get(key, -1) - MAX_INPUTS
            if i < 0:
                raise _BadTypeError(f"There is no attribute '{key}' among {list(self.attrs)} [Op:{self.name}]")
            given[i] = <PyObject*>value
        return self.bind(given)

    cdef Op default(self):
        if self.plain is None:
            self.plain = self.bind(NULL)
        return self.plain

    cdef Op bind(self, PyObject** given):
        """The op for these attribute values, in declared order. NULL stands for one that was not given."""
        cdef Attr attr
        cdef Py_ssize_t i
        cdef bint cacheable = self.cacheable
        cdef size_t slot = memo_slot(self, given)
        if slot < MEMO_SIZE and is_memo_for(<tuple>memo[slot], self, given):
            return <Op>(<tuple>memo[slot])[0]
        cdef list values = []
        try:
            for i in range(len(self.attrs)):
                attr = <Attr>self.attrs[i]
                if given != NULL and given[i] != NULL:
                    values.append(attr.check(<object>given[i]))
                    # 0.0 and -0.0 would share an entry.
                    if attr.kind == FLOAT_ATTR and (attr.is_list or values[i] == 0) and "-0.0" in repr(values[i]):
                        cacheable = False
                elif attr.name in self.inferred:
                    values.append(None)
                elif attr.has_default:
                    values.append(attr.default)
                else:
                    raise _BadTypeError(f"Attribute '{attr.name}' is required")
            key = tuple(values)
            op = self.prepared.get(key) if cacheable else None
            if op is None:
                op = new_op(self, key)
                if cacheable:
                    if len(self.prepared) >= MAX_PREPARED:
                        self.prepared.clear()
                    self.prepared[key] = op
            if slot < MEMO_SIZE:
                memo[slot] = (op, *[memo if given[i] == NULL else <object>given[i] for i in range(len(self.attrs))])
            return <Op>op
        except OpError as error:
            name_op(error, self.name)
            raise


cdef bint is_generic(OpDef definition) except -1:
    """Whether an op takes float64 wherever it takes float32, and its inputs alone decide its floating-point dtypes."""
    cdef Attr attr
    cdef Arg arg
    cdef Py_ssize_t i
    for i in range(len(definition.inputs)):
        if definition.masks[i] >> FLOAT32 & 1 and not definition.masks[i] >> FLOAT64 & 1:
            return False
    for attr in definition.attrs:
        if attr.kind == TYPE_ATTR and attr.name not in definition.inferred:
            return False
    for arg in definition.outputs:
        if arg.dtype is not None and is_inexact((<DType>arg.dtype).code):
            return False
    return True


cdef size_t memo_slot(OpDef definition, PyObject** given) noexcept:
    """Where the op for these very objects may be remembered, or MEMO_SIZE if one of them could change or be large."""
    cdef size_t mixed = <size_t><PyObject*>definition
    cdef Py_ssize_t i
    if given == NULL or definition._foreign or not definition.cacheable:
        return MEMO_SIZE
    for i in range(len(definition.attrs)):
        if given[i] != NULL and type(<object>given[i]) not in (bool, int, float, DType, str):
            return MEMO_SIZE
        mixed = (mixed + <size_t>given[i]) * <size_t>0x9E3779B97F4A7C15ULL
    return (mixed >> 24) % MEMO_SIZE


cdef bint is_memo_for(tuple entry, OpDef definition, PyObject** given) noexcept:
    cdef Py_ssize_t i
    if entry is None or (<Op>entry[0])._definition is not definition:
        return False
    for i in range(len(definition.attrs)):
        if <PyObject*>entry[i + 1] != (<PyObject*>memo if given[i] == NULL else given[i]):
            return False
    return True


cdef Op new_op(OpDef definition, tuple values):
    cdef Op op = Op.__new__(Op, definition)
    cdef Arg arg, first
    cdef Attr attr
    for attr, value in zip(definition.attrs, values):
        if attr.name not in definition.inferred:
            op._attrs[attr.name] = value
        elif value is not None:
            op.pinned = (op.pinned or {}) | {attr.name: value}
    for arg in definition.outputs:
        # Outputs are made one by one, so too many would fill memory before they failed.
        if (op._attrs.get(arg.number_attr) or 0) > MAX_OUTPUTS:
            raise InvalidArgumentError(f"{op._attrs[arg.number_attr]} outputs are over the limit of {MAX_OUTPUTS}")
    # Tapes, tracers and devices all look at this attribute before the kernel does.
    if definition._effect in ("read", "write") and not isinstance(op._variable, VariableBase):
        raise _BadTypeError(f"Attribute 'variable' must be a Variable, not a {type(op._variable).__name__}")
    kernel = definition.kernel
    op.kernel = kernel(**op._attrs) if isinstance(kernel, type) else kernel
    if definition.inputs and not definition.lists and op.pinned is None:
        first = definition.inputs[0]
        op.mask = definition.masks[0]
        for arg in definition.inputs:
            if arg.type_attr != first.type_attr or arg.dtype is not first.dtype:
                break
            op.uniform += 1
        if op.uniform < definition.required:
            op.uniform = 0
    return op


@cython.final
cdef class Op(FastCallable):
    """An op whose attributes have been checked. Calling it with the inputs runs it."""

    def __cinit__(self, OpDef definition not None):
        self.entry = up.call_op
        self._definition = definition
        self._attrs = {}
        self.kernel = NO_KERNEL

    def __init__(self, definition):
        raise TypeError("Use prepare to make a prepared op")

    def __repr__(self):
        return f"<prepared op {self._definition.name}{''.join([f' {k}={v!r}' for k, v in self._attrs.items()])}>"

    @property
    def _kernel(self):
        return self.kernel

    @property
    def _variable(self):
        """The variable that the op reads or writes, or None."""
        return self._attrs.get("variable") if self._definition._effect in ("read", "write") else None

    @property
    def _callable(self):
        """The user's callable that the op runs, or None."""
        return self._attrs.get("func") if self._definition._kind == "python" else getattr(self.kernel, "function", None)

    cdef Op with_lengths(self, tuple lengths):
        cdef OpDef definition = self._definition
        key = (self, lengths)
        cdef Op op = definition.prepared.get(key)
        if op is None:
            op = Op.__new__(Op, definition)
            op._attrs, op.pinned, op.kernel, op.lengths = self._attrs, self.pinned, self.kernel, lengths
            if definition.cacheable and len(definition.prepared) < MAX_PREPARED:
                definition.prepared[key] = op
        return op

    cpdef list _group(self, list inputs):
        """Nest flat per-input values as the declaration does, with a list for each list input."""
        cdef OpDef definition = self._definition
        if not definition.lists:
            return inputs
        lengths = iter(self.lengths or (len(inputs) - len(definition.inputs) + 1,))
        cdef list groups = []
        start = 0
        for arg in definition.inputs:
            stop = start + (next(lengths) if arg.is_list else 1)
            groups.append(inputs[start:stop] if arg.is_list else (<object>inputs)[start])
            start = stop
        return groups

    cpdef dict _all_attrs(self, list inputs):
        """Every attribute, the inferred ones too, for these flat inputs."""
        cdef Arg arg
        cdef dict attrs = dict(self._attrs)
        for arg, group in zip(self._definition.inputs, self._group(inputs)):
            if arg.arity == LIST:
                attrs[arg.number_attr] = len(group)
            if arg.arity == MIXED_LIST:
                attrs[arg.type_attr] = tuple([tensor.dtype for tensor in group])
            elif arg.type_attr is not None:
                attrs[arg.type_attr] = (group[0] if arg.arity == LIST else group).dtype
        return attrs

    cpdef list _output_dtypes(self, list inputs):
        """The dtype of each flat output, for these flat inputs."""
        cdef Arg arg
        if self.kernel.foreign and hasattr(self.kernel, "output_dtypes"):
            return self.kernel.output_dtypes(self, inputs)
        cdef dict attrs = self._all_attrs(inputs)
        cdef list dtypes = []
        for arg in self._definition.outputs:
            dtype = arg.dtype if arg.type_attr is None else attrs[arg.type_attr]
            if arg.part is not None:
                dtype = dtype_of(real_code((<DType?>dtype).code) if arg.part == "real"
                                 else complex_code((<DType?>dtype).code))
            if arg.arity == MIXED_LIST:
                dtypes.extend(dtype)
            elif arg.arity == SINGLE:
                dtypes.append(dtype)
            elif attrs[arg.number_attr] < 0:
                raise InvalidArgumentError(f"Attribute '{arg.number_attr}' cannot be negative "
                                           f"[Op:{self._definition.name}]")
            else:
                dtypes.extend([dtype] * attrs[arg.number_attr])
        return dtypes


cdef Kernel NO_KERNEL = Kernel()


cdef int name_op(object error, str name) except -1:
    """End a status error's message with the op's name, unless an inner op has put its own there."""
    message = error.message
    if not message.endswith("]") or "[Op:" not in message:
        error.args = (f"{message} [Op:{name}]",)
    return 0


cdef OpDef find_definition(object name):
    definition = definitions.get(name) if isinstance(name, str) else None
    if definition is None:
        load_all_ops()
        definition = definitions.get(name) if isinstance(name, str) else None
    if definition is None:
        raise NotFoundError(f"There is no op named {name!r}; list_ops() gives the names")
    return <OpDef>definition


cdef load_all_ops():
    # Families that few programs use are imported on demand, to keep the package's import quick.
    __import__("eagercy._ops.everything")


def add_definition(OpDef definition not None, bint reserved=False):
    """Enter an op under its name. It replaces an earlier one, unless that had `reserved` the name."""
    if not definition._builtin:
        load_all_ops()
    if definition.name in reserved_names:
        raise AlreadyExistsError(f"{definition.name} is a built-in op; choose another name")
    definitions[definition.name] = definition
    if reserved:
        reserved_names.add(definition.name)


def is_reserved(name):
    """Return whether this name stands for one built-in op for good."""
    return name in reserved_names


def op_def(name):
    """Return the definition of the op with this name."""
    return find_definition(name)


def list_ops():
    """Return the names of all registered ops, sorted."""
    load_all_ops()
    return sorted(definitions)


def prepare(op_name, /, **attrs):
    """Check an op's attributes once, and return a callable that runs it on its inputs."""
    return find_definition(op_name)._prepare(**attrs)
