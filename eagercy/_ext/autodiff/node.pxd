# The graph that tapes record. Read this, then tape.pyx (recording), derivatives.pyx (rules) and backward.pyx (the sweep).
#
# A TapeNode stands for one tracked tensor on one Recorder. It lives while its tensor does or a later node consumes it, so
# a dropped branch is freed at once. An op with several outputs has one node without a tensor, and a PART node for each
# output. A Derivative says what a node saves and how it turns its output's gradient into its inputs'.
#
# Saving its own output would tie a node and its tensor into a cycle. Such a node *pins* the tensor instead: it owns a
# reference only while it has consumers. Without any, the tensor must be the target, and then the caller holds it.

from cpython.ref cimport PyObject

from eagercy._ext.dispatch.opdef cimport Op
from eagercy._ext.dispatch.thread cimport ThreadState
from eagercy._ext.value.tensor cimport Tensor, VariableBase

ctypedef struct TapeNode:
    TapeNode* previous  # In the recorder's list.
    TapeNode* next
    TapeNode* sibling  # The same tensor's node on another recorder.
    PyObject* tensor  # Borrowed, unless pinned. NULL once the tensor is dead.
    PyObject* recorder  # Borrowed.
    PyObject* derivative  # Owned.
    unsigned int consumers
    unsigned int mark  # Scratch for planning a sweep, and never cleared.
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
    cdef bint pins  # `backward` reads node.tensor.
    cdef bint collectable  # It holds a user's objects, which the garbage collector must see.
    cdef bint adds_in_place  # It is a `TracedDerivative` derivative whose routine has `add_to`.
    cdef bytes output_codes  # For several outputs, their dtypes; their shapes are then the first saves.
    cdef Py_ssize_t save_count
    cdef Save* saves

    cdef int reserve(self, Py_ssize_t count) except -1
    cdef void add_save(self, Py_ssize_t source, Saving what) noexcept

    # Store a new reference in `results` for each `wanted` input that has a gradient. `grads` has one per output.
    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1


cdef class Recorder:
    cdef ThreadState state  # The thread that it is recording, or None.
    cdef TapeNode* last
    cdef Py_ssize_t collectable_nodes
    cdef Py_ssize_t sweeps  # Backward passes in progress, during which no node may be dropped.

    # Hear of an op, or of a `custom` derivative with `op` None, that has an input with a node on some recorder.
    cdef int record(self, Op op, Derivative custom, PyObject** args, Py_ssize_t n, PyObject** outs, Py_ssize_t m) except -1
    cdef int notice(self, VariableBase variable) except -1


cdef Derivative LEAF_DERIVATIVE, PASS_DERIVATIVE, PART_DERIVATIVE

cdef TapeNode* add_node(Recorder recorder, Derivative derivative, PyObject** args, Py_ssize_t n, Py_ssize_t saves) except NULL
cdef void consume(TapeNode* node) noexcept
cdef void release(TapeNode* node) noexcept
cdef void clear_nodes(Recorder recorder) noexcept
cdef int forget_history(Tensor tensor) except -1


cdef inline TapeNode** node_inputs(TapeNode* node) noexcept:
    return <TapeNode**>(node + 1)


cdef inline PyObject** node_saves(TapeNode* node) noexcept:
    return <PyObject**>(node + 1) + node.inputs


cdef inline TapeNode* node_of(PyObject* tensor, Recorder recorder) noexcept:
    cdef TapeNode* node = <TapeNode*>(<Tensor>tensor).node
    while node != NULL and node.recorder != <PyObject*>recorder:
        node = node.sibling
    return node


cdef inline void attach(TapeNode* node, PyObject* tensor) noexcept:
    """Make a new node stand for `tensor`."""
    node.tensor = tensor
    node.sibling = <TapeNode*>(<Tensor>tensor).node
    (<Tensor>tensor).node = node
