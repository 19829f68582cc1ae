"""The kernels behind SciPy's special functions: one that is loaded late, and one for a slope that we lack."""

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.value.dtype cimport BOOL
from eagercy._ext.value.storage cimport alias, cast_data
from eagercy._ext.value.tensor cimport Tensor


cdef class Lazy(Kernel):
    """Runs the kernel that `load()` returns, which is first called when it is needed, and keeps one of its outputs."""

    cdef object load
    cdef readonly Py_ssize_t output
    cdef Kernel kernel

    def __cinit__(self, load, output=0):
        self.load, self.output = load, output

    cpdef Kernel loaded(self):
        """Return the kernel that does the work."""
        if self.kernel is None:
            self.kernel = <Kernel?>self.load()
        return self.kernel

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        result = self.loaded().run(op, args, n)
        return result if type(result) is Tensor else result[self.output]


cdef class MissingSlope(Kernel):
    """Multiplies a derivative by a slope that is not known, which is possible only if the derivative is zero."""

    cdef object message

    def __cinit__(self, message):
        self.message = message

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        cdef Tensor nonzero = cast_data(<Tensor>args[0], BOOL)
        cdef Py_ssize_t i
        for i in range(nonzero.count):
            if nonzero.data[i]:
                raise LookupError(self.message)
        return alias(<Tensor>args[0])
