"""The kernel that refuses infs and NaNs."""

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Kernel, Op
from eagercy._ext.value.storage cimport alias
from eagercy._ext.value.tensor cimport Tensor, array_view

import numpy as np

from eagercy.errors import InvalidArgumentError


cdef class CheckNumerics(Kernel):
    cdef object message

    def __cinit__(self, message):
        self.message = message

    cdef object run(self, Op op, PyObject** args, Py_ssize_t n):
        values = array_view(<Tensor>args[0])
        if np.logical_and.reduce(np.isfinite(values), None):
            return alias(<Tensor>args[0])
        found = [name for name, test in (("Inf", np.isinf), ("NaN", np.isnan)) if test(values).any()]
        raise InvalidArgumentError(f"{self.message} : Tensor had {' and '.join(found)} values")
