"""Plain data to tensors: Python scalars, text, NumPy scalars and arrays, and nested lists of those."""

cimport numpy as cnp
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsDouble, PyLong_AsLongLongAndOverflow
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_GET_ITEM, PySequence_Fast_GET_SIZE
from libc.stdint cimport INT32_MAX, INT32_MIN, int32_t, int64_t, uint64_t
from libc.string cimport memcmp, memcpy

from eagercy._ext.kernels.native cimport MAX_RANK, lib
from eagercy._ext.value.dtype cimport (
    BOOL, COMPLEX128, COMPLEX_KIND, FLOAT32, FLOAT64, FLOAT_KIND, INT32, INT64, INT_KIND, NO_DTYPE, STRING, UINT64,
    UINT8, code_of_descr, complex_code, default_float, dtype_name, itemsize, kind, numpy_dtype, promote,
)
from eagercy._ext.value.memory cimport Buffer, borrow_buffer, release_buffer
from eagercy._ext.value.storage cimport cast_data, new_over, new_tensor, new_weak, reshaped, seal
from eagercy._ext.value.tensor cimport Tensor, array_view, byte_count

import numpy as np

from eagercy._base.shape import TensorShape
from eagercy.errors import InvalidArgumentError, _BadTypeError

cnp.import_array()

cdef type NUMPY_SCALAR = np.generic
cdef type NUMPY_FLOAT = np.float64
cdef type NUMPY_INTEGER = np.integer
cdef type SHAPE = TensorShape

cdef enum Outcome:
    DONE
    RETRY_WIDER  # An element needs a wider dtype, so the conversion starts again.
    NOT_PLAIN_DATA  # An element is not plain data.

# The state of a copy from nested lists into a tensor.
ctypedef struct FillState:
    int code
    bint inferred  # The dtype follows the elements.
    bint has_numpy_dtype  # A NumPy element has been seen, and its dtype takes precedence over the defaults.
    Binding binding
    int rank
    Py_ssize_t* dims
    char* cursor


cdef int widen(int a, int b) except -1:
    """A dtype for data of two dtypes. Unlike tensors, data may mix kinds."""
    cdef int code = promote(a, b)
    if code != NO_DTYPE:
        return code
    if kind(a) == kind(b) or a == STRING or b == STRING:
        raise _BadTypeError(f"No dtype holds both {dtype_name(a)} and {dtype_name(b)} values")
    return a if kind(a) > kind(b) else b


cdef inline bint is_sequence(object value) noexcept:
    # Subclasses take the general path, where a registered conversion may claim them.
    return type(value) is list or type(value) is tuple or type(value) is SHAPE


cdef inline int scalar_code(object value) except -2:
    """The default dtype of a Python scalar, or NO_DTYPE for anything else."""
    cdef int overflow = 0
    cdef long long number
    if type(value) is float:
        return default_float
    if type(value) is bool:
        return BOOL
    if isinstance(value, int):
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        return INT32 if not overflow and INT32_MIN <= number <= INT32_MAX else INT64
    if isinstance(value, (bytes, str)):
        return STRING
    if cnp.PyArray_Check(value) or isinstance(value, NUMPY_SCALAR):
        return NO_DTYPE
    if isinstance(value, float):
        return default_float
    return COMPLEX128 if isinstance(value, complex) else NO_DTYPE


cdef int data_code(object value) except -2:
    """The dtype that a NumPy array or scalar keeps, or NO_DTYPE for anything else."""
    if cnp.PyArray_Check(value):
        return code_of_descr((<cnp.ndarray>value).descr)
    return code_of_descr(cnp.PyArray_DescrFromScalar(value)) if isinstance(value, NUMPY_SCALAR) else NO_DTYPE


cdef inline bint is_real_number(object value) noexcept:
    return isinstance(value, (int, float, NUMPY_INTEGER))


cdef int raise_kind_error(value, int code) except -1:
    raise _BadTypeError(f"Cannot convert {value!r:.60} to {dtype_name(code)} without changing its kind; use cast")


cdef int store_integer(object value, int code, char* target) except -1:
    cdef int overflow = 0, bits = 8 * itemsize(code)
    cdef int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow)
    cdef bint fits = not overflow
    if code == UINT64 and overflow > 0 and int.bit_length(value) <= 64:
        (<uint64_t*>target)[0] = value
        return 0
    if code == BOOL:
        fits = fits and 0 <= number <= 1
    elif code >= UINT8:
        fits = fits and number >= 0 and (bits == 64 or number >> bits == 0)
    else:
        fits = fits and -1 <= number >> (bits - 1) <= 0
    if not fits:
        raise InvalidArgumentError(f"{'The integer' if overflow else value} does not fit in {dtype_name(code)}")
    if code == INT32:
        (<int32_t*>target)[0] = <int32_t>number
    else:
        lib.cast(INT64, code, &number, target, 1)
    return 0


cdef inline void store_real(double number, int code, char* target) noexcept:
    if code == FLOAT32:
        (<float*>target)[0] = <float>number
    elif code == FLOAT64:
        (<double*>target)[0] = number
    else:
        lib.cast(FLOAT64, code, &number, target, 1)


cdef int store_scalar(object value, int source, int code, char* target, list texts) except -1:
    """Write a Python scalar whose default dtype is `source`. `texts` keeps strings alive until the tensor owns them."""
    cdef double pair[2]
    if (source == STRING) != (code == STRING) or kind(source) > max(kind(code), INT_KIND):
        raise_kind_error(value, code)
    if source == STRING:
        try:
            text = str.encode(value) if isinstance(value, str) else bytes(memoryview(value))
        except UnicodeEncodeError as error:
            raise InvalidArgumentError(f"Cannot convert {value!r:.60} to string: {error}") from None
        texts.append(text)
        (<PyObject**>target)[0] = <PyObject*>text
    elif kind(source) == FLOAT_KIND:
        store_real(PyFloat_AS_DOUBLE(value), code, target)
    elif source == COMPLEX128:
        pair[0], pair[1] = value.real, value.imag
        lib.cast(COMPLEX128, code, pair, target, 1)
    elif kind(code) <= INT_KIND:
        store_integer(value, code, target)
    else:
        try:
            store_real(PyLong_AsDouble(value), code, target)
        except OverflowError:
            raise InvalidArgumentError(f"The integer does not fit in {dtype_name(code)}") from None
    return 0


cdef inline int result_code(int source, int code, Binding binding) except -1:
    """The dtype that data of dtype `source` gets when `code` is asked for."""
    if code == NO_DTYPE:
        return source
    if binding != EXACT:
        if kind(source) == COMPLEX_KIND and kind(code) == FLOAT_KIND:
            return complex_code(code)
        if kind(source) > kind(code) or (code == STRING and source != STRING):
            raise _BadTypeError(f"A value of dtype {dtype_name(source)} cannot be used as {dtype_name(code)}; use cast")
    return code


cdef Tensor from_array(cnp.ndarray array, int code, Binding binding):
    cdef Tensor tensor, round_trip
    # This runs a subclass's code, which may change the array, so it comes before anything is read.
    if not cnp.PyArray_CheckExact(array) and np.ma.is_masked(array):
        raise _BadTypeError("A tensor has no mask; use the masked array's filled() or compressed()")
    cdef int source = code_of_descr(array.descr)
    if source == NO_DTYPE:
        raise _BadTypeError(f"No tensor dtype matches the NumPy dtype {array.dtype}")
    if source == STRING:
        return from_objects(array, code, binding)
    code = result_code(source, code, binding)
    if code == STRING or (kind(source) == COMPLEX_KIND and kind(code) != COMPLEX_KIND):
        raise_kind_error(array, code)
    if not cnp.PyArray_ISCARRAY_RO(array):
        array = np.array(array, dtype=numpy_dtype(source), order="C")
    tensor = new_tensor(code, array.ndim, <Py_ssize_t*>array.shape)
    if code == source:
        memcpy(tensor.data, array.data, byte_count(tensor))
        return tensor
    lib.cast(source, code, array.data, tensor.data, tensor.count)
    if kind(source) == INT_KIND and kind(code) == INT_KIND and promote(source, code) != code:
        # Casting back shows lost bits, but not a sign that was lost or gained.
        round_trip = cast_data(tensor, source)
        if memcmp(round_trip.data, array.data, byte_count(round_trip)) or (
            (source >= UINT8) != (code >= UINT8) and tensor.count and min(array.min(), array_view(tensor).min()) < 0
        ):
            raise InvalidArgumentError(f"Values from {array.min()} to {array.max()} do not fit in {dtype_name(code)}")
    return tensor


cdef Tensor from_objects(cnp.ndarray array, int code, Binding binding):
    """Convert an array of text or of Python scalars."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef int rank = array.ndim
    if rank > MAX_RANK:
        raise InvalidArgumentError(f"Rank {rank} is over the limit of {MAX_RANK}")
    if rank:
        memcpy(dims, array.shape, rank * sizeof(Py_ssize_t))
    cdef Py_ssize_t count = cnp.PyArray_SIZE(array)
    items = np.asarray(array).ravel().tolist()
    cdef Tensor flat = None
    if not any([isinstance(item, (list, tuple, cnp.ndarray)) for item in items]):
        flat = from_nested(items, STRING if code == NO_DTYPE and not items else code, binding)
    if flat is None or flat.count != count:
        raise _BadTypeError("An array of objects converts to a tensor only if it holds text or numbers")
    return reshaped(flat, rank, dims)


cdef int raise_ragged(FillState* state) except -1:
    shape = tuple([state.dims[i] for i in range(state.rank)])
    raise InvalidArgumentError(f"The nested lists are not rectangular: their first rows give the shape {shape}")


cdef Outcome fill_numpy(FillState* state, value, int depth, list texts) except *:
    cdef int i, source = data_code(value), code = state.code
    if source == NO_DTYPE and not cnp.PyArray_Check(value):
        return NOT_PLAIN_DATA
    if state.inferred and source != NO_DTYPE:
        code = source if not state.has_numpy_dtype and kind(source) == kind(code) else widen(code, source)
        state.has_numpy_dtype = state.has_numpy_dtype or kind(source) == kind(code)
        if code != state.code:
            state.code = code
            return RETRY_WIDER
    cdef Tensor part = from_array(cnp.PyArray_FROM_O(value), code, state.binding)
    if part.code != code:
        state.code = part.code
        return RETRY_WIDER
    if part.rank != state.rank - depth:
        raise_ragged(state)
    for i in range(part.rank):
        if part.dims[i] != state.dims[depth + i]:
            raise_ragged(state)
    if code == STRING:
        texts.append(part)
    memcpy(state.cursor, part.data, byte_count(part))
    state.cursor += byte_count(part)
    return DONE


cdef Outcome fill(FillState* state, value, int depth, list texts) except *:
    cdef Py_ssize_t i
    cdef Outcome outcome
    cdef int source, code = state.code
    if is_sequence(value):
        if depth == state.rank or PySequence_Fast_GET_SIZE(value) != state.dims[depth]:
            raise_ragged(state)
        for i in range(state.dims[depth]):
            # Converting an element can run Python code, which may shorten the list.
            if i >= PySequence_Fast_GET_SIZE(value):
                raise_ragged(state)
            item = <object>PySequence_Fast_GET_ITEM(value, i)
            if type(item) is float and depth + 1 == state.rank and kind(code) == FLOAT_KIND:
                store_real(PyFloat_AS_DOUBLE(item), code, state.cursor)
                state.cursor += itemsize(code)
                continue
            outcome = fill(state, item, depth + 1, texts)
            if outcome != DONE:
                return outcome
        return DONE
    source = scalar_code(value)
    if source == NO_DTYPE:
        return fill_numpy(state, value, depth, texts)
    if depth != state.rank:
        raise_ragged(state)
    if not state.inferred:
        state.code = result_code(source, code, state.binding)
    elif kind(source) > kind(code) or not state.has_numpy_dtype:
        state.code = widen(code, source)
        state.has_numpy_dtype = False
    if state.code != code:
        return RETRY_WIDER
    store_scalar(value, source, code, state.cursor, texts)
    state.cursor += itemsize(code)
    return DONE


cdef Tensor from_nested(value, int code, Binding binding):
    """Guess the shape and dtype from the first element, and check the rest while filling."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef FillState state = FillState(code, code == NO_DTYPE, False, binding, 0, NULL, NULL)
    state.dims = dims
    cdef int i, source = NO_DTYPE, inner = 0
    first = value
    while is_sequence(first) and state.rank < MAX_RANK:
        dims[state.rank] = PySequence_Fast_GET_SIZE(first)
        state.rank += 1
        if dims[state.rank - 1] == 0:
            source = INT32 if type(first) is SHAPE else default_float
            break
        first = <object>PySequence_Fast_GET_ITEM(first, 0)
    else:
        source = scalar_code(first)
        if source == NO_DTYPE:
            inner = (<cnp.ndarray>first).ndim if cnp.PyArray_Check(first) else is_sequence(first)
            if state.rank + inner > MAX_RANK:
                raise InvalidArgumentError(f"The lists nest deeper than the rank limit of {MAX_RANK}, or in a loop")
            source = data_code(first)
        if source == NO_DTYPE:
            return None
    for i in range(inner):
        dims[state.rank + i] = (<cnp.ndarray>first).shape[i]
    # Lists that repeat one row can describe too many rows to visit. Allocating the result then fails first, but an
    # empty result takes no memory, so allocate a word for each of its rows.
    cdef int outer = state.rank - is_sequence(first)
    if outer > 1 and (outer < state.rank or inner and cnp.PyArray_SIZE(<cnp.ndarray>first) == 0):
        new_tensor(INT64, outer, dims)
    state.rank += inner
    if state.inferred:
        state.code = source
    cdef Outcome outcome = RETRY_WIDER
    cdef Tensor tensor = None
    while outcome == RETRY_WIDER:
        texts = [] if state.code == STRING else None
        tensor = new_tensor(state.code, state.rank, dims)
        state.cursor = tensor.data
        outcome = fill(&state, value, 0, texts)
    if outcome == NOT_PLAIN_DATA:
        return None
    if tensor.code == STRING:
        seal(tensor)
    return tensor


cdef Tensor from_data(object value, int code, Binding binding):
    """Copy plain data into a new tensor, or return None if `value` is or holds anything else.

    With NO_DTYPE for `code`, the data decides.
    """
    cdef Tensor tensor
    cdef int source = NO_DTYPE
    if type(value) is float:
        source = default_float
    elif type(value) is NUMPY_FLOAT:
        source = FLOAT64
    if source != NO_DTYPE and (code == NO_DTYPE or kind(code) == FLOAT_KIND):
        code = source if code == NO_DTYPE else code
        if binding == WEAK and code == FLOAT32:
            return new_weak(PyFloat_AS_DOUBLE(value))
        tensor = new_tensor(code, 0, NULL)
        store_real(PyFloat_AS_DOUBLE(value), code, tensor.data)
        return tensor
    if binding == WEAK and is_real_number(value):
        tensor = from_nested(value, code, binding)
        return new_weak(float(value)) if tensor is not None and tensor.code == FLOAT32 else tensor
    if cnp.PyArray_Check(value):
        return from_array(<cnp.ndarray>value, code, binding)
    return from_nested(value, code, binding)


cdef Tensor adopt_array(object array):
    """Convert an array that nothing else will write to, without a copy if its layout allows."""
    cdef cnp.ndarray source = <cnp.ndarray?>array
    cdef int code = code_of_descr(source.descr)
    if code == NO_DTYPE or code == STRING or not cnp.PyArray_ISCARRAY_RO(source) or cnp.PyArray_SIZE(source) < 256:
        return from_array(source, NO_DTYPE, EXACT)
    cdef Buffer* buffer = borrow_buffer(source, source.data, cnp.PyArray_NBYTES(source))
    try:
        return new_over(buffer, code, source.ndim, <Py_ssize_t*>source.shape)
    finally:
        release_buffer(buffer)
