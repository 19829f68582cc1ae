# The graph that tapes record. Read this, then tape.pyx (recording), derivative.pyx (rules) and sweep.pyx.
#
# A TapeNode stands for one tracked tensor on one recorder. It lives while its tensor does or a later node consumes it,
# so a dropped branch is freed at once. An op with several outputs has one node without a tensor, and a PART node for
# each output. A Derivative says what a node saves and how it turns its output's gradient into its inputs'.
#
# Saving its own output would tie a node and its tensor into a cycle. Such a node *pins* the tensor instead: it owns a
# reference only while it has consumers. Without any, the tensor must be the target, and then the caller holds it.
#
# A tensor lists its nodes, and each op searches that list. To keep it short when many live tapes watch one tensor, the
# latecomers share one entry, that of a Crowd, and each keeps its own node on a private twin of the tensor.

cimport cython
from cpython.ref cimport PyObject

from eagercy._ext.dispatch.recorder cimport Recorder
from eagercy._ext.value.tensor cimport Tensor

ctypedef struct TapeNode:
    TapeNode* previous  # In the recorder's list.
    TapeNode* next
    TapeNode* sibling  # The same tensor's node on another recorder.
    PyObject* tensor  # Borrowed, unless pinned. NULL once the tensor is dead.
    PyObject* recorder  # Borrowed.
    PyObject* derivative  # Owned.
    unsigned int consumers
    # At least those of its inputs, unless the recorder is `reordered`. Planning a sweep borrows it for a step's index.
    unsigned int serial
    unsigned int inputs
    unsigned int saves
    # Then `inputs` TapeNode pointers (NULL where untracked) and `saves` owned objects.

cdef enum DerivativeKind:
    LEAF  # A watched tensor.
    PASS  # The identity, which lets a sparse gradient through.
    PART  # One of several outputs. It saves its index.
    RULE

cdef enum Saving:
    VALUE, SHAPE

ctypedef struct Save:
    unsigned int source  # An index into the inputs followed by the outputs.
    Saving what


cdef class Derivative:
    cdef DerivativeKind kind
    cdef bint holds_graphs  # Its `backward` takes None for unused outputs, and finds in `results` the sums so far.
    cdef bint pins  # `backward` reads node.tensor.
    cdef bint collectable  # It holds a user's objects, which the garbage collector must see.
    cdef bint adds_in_place  # It is a `TracedDerivative` whose routine has a `sparse_result`,
    cdef bint updates_in_place  # or could overwrite the incoming gradient.
    cdef bytes output_codes  # For several outputs, their dtypes; their shapes are then the first saves.
    cdef Py_ssize_t save_count
    cdef Save* saves

    cdef int reserve(self, Py_ssize_t count) except -1
    cdef void add_save(self, Py_ssize_t source, Saving what) noexcept

    # Store a new reference in `results` for each `wanted` input that has a gradient. `grads` has one per output.
    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1


# An op that no gradient can cross.
@cython.final
cdef class Blocked(Derivative):
    cdef readonly str message
    cdef readonly object name


cdef class NodeOwner(Recorder):
    cdef TapeNode* last
    cdef Py_ssize_t collectable_nodes
    cdef Py_ssize_t sweeps  # Backward passes in progress, during which no node may be dropped.
    cdef unsigned int serial  # That of the newest node. It stops growing at UINT_MAX.
    cdef bint reordered  # Some node consumes a newer one.
    cdef dict twins  # By Crowd, the tensor that has this recorder's node in place of the crowded one.


cdef Derivative LEAF_DERIVATIVE, PASS_DERIVATIVE, PART_DERIVATIVE

cdef TapeNode* add_node(NodeOwner recorder, Derivative derivative, PyObject** args, Py_ssize_t n,
                        Py_ssize_t saves) except NULL
cdef void consume(TapeNode* node) noexcept
cdef void release(TapeNode* node) noexcept
cdef void clear_nodes(NodeOwner recorder) noexcept
cdef Tensor take_history(Tensor tensor)
cdef Tensor place_for_leaf(NodeOwner recorder, Tensor tensor)
cdef TapeNode* node_of_twin(PyObject* tensor, NodeOwner recorder) noexcept


cdef inline TapeNode** node_inputs(TapeNode* node) noexcept:
    return <TapeNode**>(node + 1)


cdef inline PyObject** node_saves(TapeNode* node) noexcept:
    return <PyObject**>(node + 1) + node.inputs


cdef inline TapeNode* node_of(PyObject* tensor, NodeOwner recorder) noexcept:
    cdef TapeNode* node = <TapeNode*>(<Tensor>tensor).node
    while node != NULL and node.recorder != <PyObject*>recorder:
        node = node.sibling
        if node == NULL and recorder.twins is not None:
            return node_of_twin(tensor, recorder)
    return node


cdef inline void attach(TapeNode* node, PyObject* tensor) noexcept:
    """Make a new node stand for `tensor`."""
    node.tensor = tensor
    node.sibling = <TapeNode*>(<Tensor>tensor).node
    (<Tensor>tensor).node = node
