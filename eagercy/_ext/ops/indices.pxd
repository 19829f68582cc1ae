# Memory that another library lent to a tensor can change between the check of an index and its use.

from eagercy._ext.ops.common cimport copy_of
from eagercy._ext.value.tensor cimport Tensor


cdef inline Tensor unshared(Tensor x):
    """`x` itself, or a copy if something else can write to it. For a kernel that reads a value more than once."""
    return copy_of(x) if x.buffer != NULL and x.buffer.lender != NULL else x
