"""Completes the compiled array: gives it its ops, its methods, and the paths that are written in Python."""

from __future__ import annotations

import sys
from typing import Any

from eagercy._ext.array.functions import set_table
from eagercy._ext.array.layout import set_ops
from eagercy._ext.array.ndarray import Array, ndarray, set_general_paths, unwrap
from eagercy._ext.array.ufuncs import set_ufuncs
from eagercy._ext.dispatch.operands import register_tensor_conversion_function
from eagercy._ext.value.tensor import Tensor, add_member
from eagercy._ndarray import hooks
from eagercy._ndarray.calls import call_function as call_function
from eagercy._ndarray.calls import takes_list_first as takes_list_first
from eagercy._ndarray.indexing import get_item as get_item
from eagercy._ndarray.indexing import set_item as set_item
from eagercy._ndarray.indexing import warn_of_imaginary_parts as warn_of_imaginary_parts
from eagercy._ndarray.methods import describe as describe
from eagercy._ndarray.methods import leaving as leaving
from eagercy._ndarray.methods import members
from eagercy._ndarray.ufuncs import as_python_would as as_python_would
from eagercy._ndarray.ufuncs import call_ufunc as call_ufunc
from eagercy._ndarray.ufuncs import operate as operate
from eagercy._ndarray.ufuncs import store_result as store_result
from eagercy._ndarray.ufuncs import ufunc_method as ufunc_method
from eagercy._numpy.functions import FUNCTIONS
from eagercy._numpy.ufunc_table import CALLS
from eagercy._ops.basic import BROADCAST_TO, RESHAPE
from eagercy._ops.gather import GATHER_ND
from eagercy._ops.scatter import TENSOR_UPDATE
from eagercy._ops.shaping import TRANSPOSE
from eagercy._ops.slicing import STRIDED_SLICE_UPDATE


def before_write(owner: ndarray) -> None:
    """Hear of a write under a handler."""
    hooks.on_write.get()(owner)


def _to_tensor(value: Array, **_: Any) -> Tensor:
    return unwrap(value)


set_ops(RESHAPE, TRANSPOSE, BROADCAST_TO, GATHER_ND, TENSOR_UPDATE, STRIDED_SLICE_UPDATE)
set_ufuncs(CALLS)
set_table(FUNCTIONS)
set_general_paths(sys.modules[__name__])
register_tensor_conversion_function(Array, _to_tensor, priority=0)
for _cls, _name, _member in members():
    add_member(_cls, _name, _member)
