"""Convolutions, pools and grey-scale dilation: ops that slide a window over one to three spatial axes.

Each op subclasses a kernel here. It sets `spatial` to the number of those axes, and `computes` to the result it gives.
"""

from cpython.ref cimport PyObject
from libc.limits cimport INT_MAX

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.kernels.native cimport (
    EC_FILTER, EC_GATHER_FILTER, EC_GATHER_INPUT, EC_INPUT, EC_OUTPUT, EC_SCATTER_FILTER, EC_SCATTER_INPUT, EC_TAKE_MAX,
    MAX_RANK, Window, lib,
)
from eagercy._ext.ops.common cimport as_tuple, ensure_dtype, read_ints
from eagercy._ext.ops.nonfinite cimport is_finite, without_zero_terms
from eagercy._ext.value.dtype cimport FLOAT32, FLOAT64, is_half, itemsize
from eagercy._ext.value.storage cimport cast_data, checked_count, new_tensor
from eagercy._ext.value.strides cimport copy_strided, product
from eagercy._ext.value.tensor cimport UNKNOWN, Tensor, shape_of

from eagercy.errors import InvalidArgumentError, ResourceExhaustedError

cdef enum:
    NOGIL_WORK = 1 << 18
    LONG_WINDOW = 1024  # The mean of more elements would drift in single precision.

cdef enum FilterLayout:
    NO_FILTER
    DENSE  # (*window, channels / groups, out_channels)
    DEPTHWISE  # (*window, channels, multiplier)
    ADDITIVE  # (*window, channels)

ctypedef struct Shape:
    int rank
    Py_ssize_t dims[MAX_RANK]  # UNKNOWN only during shape inference.

ctypedef struct Shapes:
    Shape input, filter, output
    Window window

cdef dict RESULTS = {"output": EC_OUTPUT, "input": EC_INPUT, "filter": EC_FILTER}
cdef dict ACTIONS = {
    "output": EC_TAKE_MAX, "input": EC_SCATTER_INPUT, "filter": EC_SCATTER_FILTER,
    "from_input": EC_GATHER_INPUT, "from_filter": EC_GATHER_FILTER,
}


cdef void copy_shape(Shape* shape, Tensor x) noexcept:
    cdef int i
    shape.rank = x.rank
    for i in range(x.rank):
        shape.dims[i] = x.dims[i]


cdef int read_shape(Shape* shape, Tensor sizes, str what, Tensor batch_like) except -1:
    """A first size of -1 is that of `batch_like`."""
    shape.rank = read_ints(sizes, shape.dims, what)
    if batch_like is not None and batch_like.rank and shape.rank and shape.dims[0] == -1:
        shape.dims[0] = batch_like.dims[0]
    checked_count(shape.rank, shape.dims)
    return 0


cdef int parse_shape(Shape* shape, tuple sizes) except -1:
    if len(sizes) > MAX_RANK:
        raise InvalidArgumentError(f"Rank {len(sizes)} is over the limit of {MAX_RANK}")
    shape.rank = len(sizes)
    for i, size in enumerate(sizes):
        shape.dims[i] = size or 1
    checked_count(shape.rank, shape.dims)
    for i, size in enumerate(sizes):
        shape.dims[i] = UNKNOWN if size is None else size
    return 0


cdef tuple sizes_of(Shape* shape):
    return tuple([None if size == UNKNOWN else size for size in as_tuple(shape.rank, shape.dims)])


cdef int check_shape(Tensor x, Shape* shape, str what) except -1:
    cdef int i
    cdef bint same = x.rank == shape.rank
    for i in range(x.rank):
        same = same and x.dims[i] == shape.dims[i]
    if not same:
        raise InvalidArgumentError(f"The operand that stands for the {what} has shape {shape_of(x)}, but the other "
                                   f"operands and the attributes call for {sizes_of(shape)}")
    return 0


cdef Tensor as_kernel_dtype(Tensor x):
    """The kernels take float32 and float64. The latter holds every integer that the ops allow."""
    if x.code == FLOAT32 or x.code == FLOAT64:
        return x
    return cast_data(x, FLOAT32 if is_half(x.code) else FLOAT64)


cdef Tensor transposed(Tensor x, Py_ssize_t rows, Py_ssize_t columns):
    """Transpose the data as a stack of matrices, and keep the shape."""
    if x.count == 0 or rows == 1 or columns == 1:
        return x
    cdef Tensor out = new_tensor(x.code, x.rank, x.dims)
    cdef Py_ssize_t size = itemsize(x.code)
    cdef Py_ssize_t[3] dims = [x.count // (rows * columns), columns, rows]
    cdef Py_ssize_t[3] source = [rows * columns * size, size, columns * size]
    cdef Py_ssize_t[3] target = [rows * columns * size, rows * size, size]
    copy_strided(x.code, 3, dims, out.data, target, x.data, source)
    return out


cdef class Sliding(Kernel):
    """The geometry. Tensors here keep the caller's shapes, even while their data is channels-last."""

    cdef int axes
    cdef bint channels_first, same
    cdef FilterLayout layout
    cdef Window base  # What the attributes fix.
    cdef Py_ssize_t pad_after[3]

    def __cinit__(self, strides, padding, explicit_paddings, data_format, ksize=None, dilations=None, rates=None,
                  use_cudnn_on_gpu=None, zero_wins=None):
        cdef int i
        self.axes = (1, 2, 3).index(self.spatial) + 1
        self.channels_first, self.same = data_format[1] == "C", padding == "SAME"
        for i in range(3):
            self.base.input[i] = self.base.output[i] = self.base.size[i] = 1
            self.base.stride[i] = self.base.dilation[i] = 1
        self.read("strides", strides, 1, self.base.stride)
        if ksize is not None:
            self.read("ksize", ksize, 1, self.base.size)
        if rates is not None:
            self.read("rates", rates, 1, self.base.dilation)
        if dilations is not None:
            self.read("dilations", dilations, 1, self.base.dilation)
        if len(explicit_paddings) != (2 * self.axes + 4 if padding == "EXPLICIT" else 0):
            raise InvalidArgumentError(f"explicit_paddings needs {2 * self.axes + 4} entries for EXPLICIT padding and "
                                       f"none otherwise, but is {list(explicit_paddings)} for {padding}")
        if explicit_paddings:
            self.read("The padding before each axis", explicit_paddings[::2], 0, self.base.pad)
            self.read("The padding after each axis", explicit_paddings[1::2], 0, self.pad_after)

    cdef int read(self, str name, tuple values, int lowest, Py_ssize_t* target) except -1:
        if len(values) != self.axes + 2:
            raise InvalidArgumentError(f"{name} needs {self.axes + 2} entries, but is {list(values)}")
        if values[0] != lowest or values[1 if self.channels_first else self.axes + 1] != lowest:
            raise InvalidArgumentError(f"{name} must be {lowest} on the batch and channel axes, but is {list(values)}")
        if min(values) < lowest or max(values) > INT_MAX:
            raise InvalidArgumentError(f"{name} must lie between {lowest} and {INT_MAX}, but is {list(values)}")
        for i in range(self.axes):
            target[3 - self.axes + i] = values[1 + self.channels_first + i]
        return 0

    def output_shape(self, input_shape, filter_shape=()):
        """Return the output's shape. In all three, None is an unknown size."""
        cdef Shapes s
        parse_shape(&s.input, tuple(input_shape))
        parse_shape(&s.filter, tuple(filter_shape))
        self.fit(&s)
        return sizes_of(&s.output)

    cdef int fit(self, Shapes* s) except -1:
        """Work out the window and the output from the input and the filter, and check that they go together."""
        cdef bint batched = self.layout == DENSE
        cdef int i, leading = s.input.rank - self.axes - 1
        cdef int filter_rank = self.axes + (1 if self.layout == ADDITIVE else 2)
        if leading < 1 or leading > 1 and not batched:
            raise InvalidArgumentError(f"The input needs a rank of {'at least ' * batched}{self.axes + 2}, but has "
                                       f"shape {sizes_of(&s.input)}")
        if self.layout != NO_FILTER and s.filter.rank != filter_rank:
            raise InvalidArgumentError(f"The filter needs a rank of {filter_rank}, but has shape {sizes_of(&s.filter)}")
        cdef int first = leading + self.channels_first, channel = leading if self.channels_first else s.input.rank - 1
        s.window, s.output = self.base, s.input
        s.window.batch, s.window.channels = product(s.input.dims, 0, leading), s.input.dims[channel]
        self.fit_channels(s)
        s.output.dims[channel] = s.window.out_channels
        for i in range(self.axes):
            s.window.input[3 - self.axes + i] = s.input.dims[first + i]
            if self.layout != NO_FILTER:
                s.window.size[3 - self.axes + i] = s.filter.dims[i]
            self.fit_axis(s, 3 - self.axes + i, first + i)
            s.output.dims[first + i] = s.window.output[3 - self.axes + i]
        return 0

    cdef int fit_channels(self, Shapes* s) except -1:
        cdef Window* w = &s.window
        w.groups, w.out_channels = 1, w.channels
        if self.layout == NO_FILTER:
            return 0
        cdef Py_ssize_t in_channels = s.filter.dims[self.axes], last = s.filter.dims[s.filter.rank - 1]
        cdef bint differ = w.channels != in_channels and w.channels != UNKNOWN and in_channels != UNKNOWN
        if self.layout == DENSE:
            w.out_channels = last
            if not differ:
                return 0
            if w.channels and in_channels and w.channels % in_channels == 0:
                w.groups = w.channels // in_channels
                if last == UNKNOWN or last % w.groups == 0:
                    return 0
                raise InvalidArgumentError(f"The {last} output channels of filter {sizes_of(&s.filter)} do not divide "
                                           f"into the {w.groups} groups of input {sizes_of(&s.input)}")
        if differ:
            raise InvalidArgumentError(f"Input {sizes_of(&s.input)} has {w.channels} channels, but filter "
                                       f"{sizes_of(&s.filter)} takes {in_channels}")
        if self.layout == DEPTHWISE:
            w.groups = max(in_channels, 1)
            w.out_channels = UNKNOWN if in_channels == UNKNOWN or last == UNKNOWN else in_channels * last
        return 0

    cdef int fit_axis(self, Shapes* s, int i, int axis) except -1:
        cdef Window* w = &s.window
        cdef Py_ssize_t length = w.input[i], size = w.size[i], stride = w.stride[i]
        if size == 0:
            raise InvalidArgumentError(f"The window of filter {sizes_of(&s.filter)} is empty")
        if size - 1 > (INT_MAX - 1) // w.dilation[i]:
            raise InvalidArgumentError(f"A window of {size} with dilation {w.dilation[i]} spans over {INT_MAX}")
        cdef Py_ssize_t span = (size - 1) * w.dilation[i] + 1, padded = length + w.pad[i] + self.pad_after[i]
        if length == UNKNOWN or size == UNKNOWN and not self.same:
            w.output[i] = UNKNOWN
        elif self.same:
            w.output[i] = (length + stride - 1) // stride
            w.pad[i] = max((w.output[i] - 1) * stride + span - length, 0) // 2
        elif padded >= span:
            w.output[i] = (padded - span) // stride + 1
        elif length == 0:
            w.output[i] = 0
        else:
            raise InvalidArgumentError(f"The window spans {span}, but axis {axis} of input {sizes_of(&s.input)} has "
                                       f"only {padded} with its padding")
        return 0

    cdef Tensor image(self, Tensor x):
        """An operand in the shape of the input or the output, as the kernels take it."""
        x = as_kernel_dtype(x)
        if not self.channels_first:
            return x
        return transposed(x, x.dims[x.rank - self.axes - 1], product(x.dims, x.rank - self.axes, x.rank))

    cdef Tensor finish(self, int status, Tensor out, bint is_image, int code):
        if status:
            raise ResourceExhaustedError(f"There is no memory for the work on a result of shape {shape_of(out)}")
        if is_image and self.channels_first:
            out = transposed(out, product(out.dims, out.rank - self.axes, out.rank), out.dims[out.rank - self.axes - 1])
        return ensure_dtype(out, code)


cdef inline bint is_large(Window* w) noexcept:
    cdef double work = <double>w.batch * w.out_channels
    cdef int i
    for i in range(3):
        work *= max(<double>w.output[i] * w.size[i], <double>w.input[i])
    return work * w.channels >= NOGIL_WORK


cdef class Convolution(Sliding):
    """The operands are the input, the filter and the output's gradient. For a gradient, one is only its sizes."""

    cdef int result
    cdef bint zero_wins  # As in a matrix product.

    def __cinit__(self, **attrs):
        self.layout, self.result = DEPTHWISE if self.depthwise else DENSE, RESULTS[self.computes]
        self.zero_wins = attrs["zero_wins"]

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], f = <Tensor>args[1], y = <Tensor>args[n - 1], out
        cdef int status, code = y.code
        cdef Shapes s
        if self.result == EC_INPUT:
            read_shape(&s.input, x, "shape of the result", y)
        else:
            copy_shape(&s.input, x)
        if self.result == EC_FILTER:
            read_shape(&s.filter, f, "shape of the filter", None)
        else:
            copy_shape(&s.filter, f)
        self.fit(&s)
        if self.result == EC_OUTPUT:
            x, f = self.image(x), as_kernel_dtype(f)
            out = y = new_tensor(x.code, s.output.rank, s.output.dims)
        else:
            check_shape(y, &s.output, "output")
            y = self.image(y)
            if self.result == EC_INPUT:
                f = as_kernel_dtype(f)
                out = x = new_tensor(y.code, s.input.rank, s.input.dims)
            else:
                x = self.image(x)
                out = f = new_tensor(y.code, s.filter.rank, s.filter.dims)
        if is_large(&s.window):
            with nogil:
                status = lib.convolve(self.result, out.code, &s.window, x.data, f.data, y.data)
        else:
            status = lib.convolve(self.result, out.code, &s.window, x.data, f.data, y.data)
        if not self.zero_wins or status or is_finite(out):
            return self.finish(status, out, self.result != EC_FILTER, code)
        out = self.finish(status, out, self.result != EC_FILTER, out.code)
        return ensure_dtype(without_zero_terms(op, args, n, self.result == EC_INPUT, n - 1, out), code)


cdef class AveragePool(Sliding):
    """The operand is the input, or the operands are its sizes and the output's gradient."""

    cdef int result

    def __cinit__(self, **attrs):
        self.result = RESULTS[self.computes]

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], y = <Tensor>args[n - 1], out
        cdef int status, code = y.code
        cdef Shapes s
        if self.result == EC_OUTPUT:
            copy_shape(&s.input, x)
            self.fit(&s)
            x = self.image(x)
            if <double>s.window.size[0] * s.window.size[1] * s.window.size[2] > LONG_WINDOW:
                x = ensure_dtype(x, FLOAT64)
            out = y = new_tensor(x.code, s.output.rank, s.output.dims)
        else:
            read_shape(&s.input, x, "shape of the input", None)
            self.fit(&s)
            check_shape(y, &s.output, "output")
            y = self.image(y)
            out = x = new_tensor(y.code, s.input.rank, s.input.dims)
        if is_large(&s.window):
            with nogil:
                status = lib.average_pool(self.result, out.code, &s.window, x.data, y.data)
        else:
            status = lib.average_pool(self.result, out.code, &s.window, x.data, y.data)
        return self.finish(status, out, True, code)


cdef class MaxPool(Sliding):
    """The operands are the input; a dilation's filter or a pool's output; and values to move to or from the maxima."""

    cdef int action

    def __cinit__(self, ksize=None, **attrs):
        self.layout, self.action = ADDITIVE if ksize is None else NO_FILTER, ACTIONS[self.computes]

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor x = <Tensor>args[0], f = None, values = <Tensor>args[n - 1]
        cdef int status, code = x.code
        cdef char* added = NULL
        cdef Shapes s
        cdef Shape* shape = &s.output
        copy_shape(&s.input, x)
        if self.layout == ADDITIVE:
            f = as_kernel_dtype(<Tensor>args[1])
            copy_shape(&s.filter, f)
            added = f.data
        self.fit(&s)
        if self.layout == NO_FILTER and n > 1:
            check_shape(<Tensor>args[1], &s.output, "output")
        if self.action == EC_GATHER_FILTER:
            check_shape(values, &s.filter, "filter")
            values = as_kernel_dtype(values)
        elif self.action == EC_GATHER_INPUT:
            check_shape(values, &s.input, "input")
            values = self.image(values)
        elif self.action != EC_TAKE_MAX:
            check_shape(values, &s.output, "output")
            values, shape = self.image(values), &s.input if self.action == EC_SCATTER_INPUT else &s.filter
        x = self.image(x)
        cdef Tensor out = new_tensor(x.code, shape.rank, shape.dims)
        if is_large(&s.window):
            with nogil:
                status = lib.max_pool(self.action, out.code, &s.window, x.data, added, values.data, out.data)
        else:
            status = lib.max_pool(self.action, out.code, &s.window, x.data, added, values.data, out.data)
        return self.finish(status, out, self.action != EC_SCATTER_FILTER, code)
