"""Products of a constant `scipy.sparse` matrix with an array. Their time and memory follow the stored elements."""

from __future__ import annotations

import functools
from typing import Any

from scipy import sparse

from eagercy._ext.array.ndarray import new_array
from eagercy._ext.array.values import is_followed, run_on_values
from eagercy._ndarray.calls import implements
from eagercy._ndarray.scipy.define import answer, by_ops, require
from eagercy._ops.segments import unsorted_segment_sum


def _product(matrix: Any, other: Any) -> Any:
    x, entries = new_array(other), matrix.tocoo()
    require(matrix.ndim == 2 and x.ndim in (1, 2) and x.shape[0] in (None, matrix.shape[1]), "the shapes do not fit")
    terms = (entries.data if x.ndim == 1 else entries.data[:, None]) * x[entries.col]
    return by_ops(unsorted_segment_sum, terms, segment_ids=entries.row, num_segments=matrix.shape[0])


def _reflected_product(matrix: Any, other: Any) -> Any:
    return _product(matrix.T, new_array(other).T).T


def _method(name: str, function: Any, matrix: Any, other: Any) -> Any:
    original = getattr(matrix, name)
    if not is_followed(other):
        return run_on_values(original, [other], {})
    return answer(original, f"{type(matrix).__name__}.{name}", functools.partial(function, matrix), [other], {})


for _format in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil"):
    for _cls in (getattr(sparse, f"{_format}_array"), getattr(sparse, f"{_format}_matrix")):
        _methods = {"__matmul__": _product, "dot": _product, "__rmatmul__": _reflected_product}
        if issubclass(_cls, sparse.spmatrix):
            _methods |= {"__mul__": _product, "__rmul__": _reflected_product}
        for _name, _function in _methods.items():
            implements((_cls, _name))(functools.partial(_method, _name, _function))
