# An OpDef is an op's declaration. An Op is an OpDef with checked attribute values, and is what dispatch runs.

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.vectorcall cimport FastCallable

cdef enum:
    MAX_INPUTS = 64
    MAX_ATTRS = 64
    RECENT_DERIVATIVES = 16

cdef class Op


cdef class Kernel:
    cdef bint foreign  # It runs a user's code, whose exceptions must pass through unchanged.
    cdef readonly bint adds_in_place  # Its result is mostly zeros, and it has `add_to`.
    cdef readonly bint updates_in_place  # Its result is mostly its first input, and it has `run_in_place`.

    # `args` are host tensors that fit the declaration. Return a new Tensor, or a list of them if the op has several
    # outputs or a list output. Raise InvalidArgumentError for bad values; dispatch adds the op's name.
    cdef object run(self, Op op, PyObject** args, Py_ssize_t n)

    # These two write to a host tensor that nothing else holds and that owns its data. Their errors are those of `run`.
    # False declines, and changes nothing. Add what `run` would give to `total`, if it has that shape and dtype:
    cdef bint add_to(self, Op op, PyObject* total, PyObject** args, Py_ssize_t n) except -1
    # Turn `args[0]` into the op's only result:
    cdef bint run_in_place(self, Op op, PyObject** args, Py_ssize_t n) except -1

    # What a foreign kernel returns in place of `result`, given the tracked values that it read besides its inputs.
    cdef object block_hidden(self, Op op, list hidden, object result)


@cython.final
cdef class OpDef(FastCallable):
    cdef readonly str name
    cdef readonly tuple inputs
    cdef readonly tuple outputs
    cdef readonly tuple attrs
    cdef readonly bint stateful
    cdef readonly bint differentiable
    cdef readonly object _rule
    cdef readonly object _infer
    cdef public object _batching  # The rule for `vmap`, or None to run the op once for each example.
    cdef readonly bint _builtin
    # The traits, which `define_op` explains.
    cdef readonly str _effect
    cdef readonly str _kind
    cdef readonly bint _runs_ops
    cdef readonly bint _foreign
    cdef bint reads_variable
    cdef bint runs_in_double  # Given weak scalars, it can run on float64 in their place.
    cdef bint compound  # Its kernel only runs other ops.
    cdef object kernel
    cdef bint single  # It has one output, which is one tensor.
    cdef bint cacheable
    cdef int lists
    cdef int required
    cdef unsigned int masks[MAX_INPUTS]  # The dtypes that each input may have, as one bit per code.
    cdef dict positions  # An input's index, or MAX_INPUTS plus an attribute's.
    cdef frozenset inferred
    cdef dict prepared
    cdef Op plain

    cdef Op bind(self, PyObject** given)
    cdef Op default(self)


@cython.final
cdef class Op(FastCallable):
    cdef readonly OpDef _definition
    cdef readonly dict _attrs  # The attributes that are not inferred from the inputs.
    cdef dict pinned  # Inferable attributes that the caller gave all the same.
    cdef tuple lengths  # Of each list input, if there are several.
    cdef Kernel kernel
    cdef int uniform  # The number of leading inputs that are single tensors of one dtype, if no more are required.
    cdef unsigned int mask  # The dtypes that the first input may have.

    # Gradient routines by the operands' dtypes and ranks, valid for `traced_rule`.
    cdef object traced_rule
    cdef bint elementwise
    cdef dict derivatives
    cdef unsigned long long recent_keys[RECENT_DERIVATIVES]
    cdef PyObject* recent_derivatives[RECENT_DERIVATIVES]  # Borrowed from `derivatives`.

    cdef Op with_lengths(self, tuple lengths)
    cpdef list _group(self, list inputs)
    cpdef dict _all_attrs(self, list inputs)
    cpdef list _output_dtypes(self, list inputs)


cdef OpDef find_definition(object name)
cdef int name_op(object error, str name) except -1
