"""A tape's nodes as plain Python values, for `to_dot` and `explain`."""

import gc

from cpython.ref cimport PyObject, _Py_REFCNT

from eagercy._ext.autodiff.node cimport (
    LEAF, PART, PASS, Derivative, NodeOwner, TapeNode, node_inputs, node_of, node_saves,
)
from eagercy._ext.value.tensor cimport Tensor, stand_in


def nodes_of(NodeOwner tape not None):
    """Return `{key: (name, derivative, input keys, tensor or None)}`, oldest first. Untracked inputs are None."""
    cdef TapeNode* node = tape.last
    cdef Derivative derivative
    cdef list found = []
    cdef bint collecting = gc.isenabled()
    # A collection could free nodes under the walk.
    gc.disable()
    try:
        node = tape.last
        while node != NULL:
            derivative = <Derivative>node.derivative
            if derivative.kind == PART:
                name = f"output {<object>node_saves(node)[0]}"
            elif derivative.kind in (LEAF, PASS):
                name = "watched" if derivative.kind == LEAF else "read"
            else:
                name = getattr(derivative, "name", None)
            inputs = [<size_t>node_inputs(node)[i] or None for i in range(node.inputs)]
            # While a dying tensor's weak references are called, it still has its nodes.
            tensor = None if node.tensor == NULL or not _Py_REFCNT(node.tensor) else <object>node.tensor
            found.append((<size_t>node, (name or "op", derivative, inputs, tensor)))
            node = node.previous
    finally:
        if collecting:
            gc.enable()
    return dict(reversed(found))


def key_of(NodeOwner tape not None, value):
    """Return the key of the node of a tensor or variable, or None, and the id that the tape knows it by."""
    cdef Tensor tensor = stand_in(value, "A target or source")
    return <size_t>node_of(<PyObject*>tensor, tape) or None, tensor.id
