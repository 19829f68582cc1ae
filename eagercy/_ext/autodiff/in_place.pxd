# Changing a few rows of a gradient where it lies, in a way that tapes and accumulators can still record.
#
# The caller gives up `args[0]`: it has made sure that nothing else holds that tensor, and will not read it again.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.value.tensor cimport Tensor

# Return `args[0] + term(*args[1:])`, for a `term` that `adds_in_place`. None declines.
cdef Tensor add_in_place(Op term, PyObject** args, Py_ssize_t n)

# Run an op that `updates_in_place`. It gets to overwrite `args[0]` only if that is `given_up`.
cdef object apply_update(Op op, PyObject** args, Py_ssize_t n, bint given_up)


cdef inline bint was_overwritten(Op op, Tensor first_input, Tensor output) noexcept:
    """For a recorder: whether the op that it hears of took over its first input, which is about to be freed."""
    return op is not None and op.kernel.updates_in_place and output.proxy == NULL and output.data == first_input.data
