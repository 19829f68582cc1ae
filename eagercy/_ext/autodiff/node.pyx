"""Making and freeing tape nodes.

Nodes are freed in two steps. The first unlinks them and runs no Python code, so the graph is never seen half changed.
It leaves each dead node holding nothing but owned objects, which the second step releases in a loop, without recursion.
"""

cimport cython
from cpython.dict cimport PyDict_GetItem
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject, PyTypeObject, inquiry, traverseproc, visitproc
from cpython.ref cimport Py_INCREF, Py_XDECREF, Py_XINCREF
from libc.limits cimport UINT_MAX

from eagercy._ext.dispatch.recorder cimport Recorder
from eagercy._ext.value.operators cimport up
from eagercy._ext.value.storage cimport alias
from eagercy._ext.value.tensor cimport Tensor

cdef extern from "support.h":
    void* ec_take_block(size_t size_class)
    void ec_give_block(void* block, size_t size_class)
    const size_t BLOCK_STEP "EC_BLOCK_STEP"

cdef extern from *:
    """
    static EC_THREAD_LOCAL int ec_releasing;
    """
    bint releasing "ec_releasing"

cdef enum:
    LONGEST_LIST = 8  # Of a tensor's nodes, before new watchers join a Crowd.

cdef TapeNode* dead = NULL


cdef class Derivative:
    """What a node saves, and how it computes gradients from that."""

    def __dealloc__(self):
        PyMem_Free(self.saves)

    cdef int reserve(self, Py_ssize_t count) except -1:
        self.kind = RULE
        self.saves = <Save*>PyMem_Malloc(count * sizeof(Save))
        if self.saves == NULL:
            raise MemoryError()
        return 0

    cdef void add_save(self, Py_ssize_t source, Saving what) noexcept:
        self.saves[self.save_count] = Save(source, what)
        self.save_count += 1

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        raise NotImplementedError


@cython.final
cdef class Blocked(Derivative):
    """A user's rule may also return one in place of a gradient, which is an error only if that is wanted."""

    def __cinit__(self, str message not None, name=None):
        self.kind = RULE
        self.message, self.name = message, name

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        raise LookupError(self.message)


cdef class NodeOwner(Recorder):
    """A recorder that keeps its knowledge in nodes."""

    def __dealloc__(self):
        clear_nodes(self)

    cdef bint tracks(self, PyObject* tensor) noexcept:
        return node_of(tensor, self) != NULL


cdef Derivative plain_derivative(DerivativeKind kind):
    cdef Derivative derivative = Derivative()
    derivative.kind = kind
    return derivative


LEAF_DERIVATIVE = plain_derivative(LEAF)
PASS_DERIVATIVE = plain_derivative(PASS)
PART_DERIVATIVE = plain_derivative(PART)


cdef inline size_t class_of(size_t slots) noexcept:
    return (sizeof(TapeNode) + slots * sizeof(void*) + BLOCK_STEP - 1) // BLOCK_STEP


cdef TapeNode* add_node(NodeOwner recorder, Derivative derivative, PyObject** args, Py_ssize_t n,
                        Py_ssize_t saves) except NULL:
    """A node that consumes the nodes of `args`, if given. The caller fills its saves, and attaches or consumes it."""
    cdef TapeNode* node = <TapeNode*>ec_take_block(class_of(n + saves))
    cdef TapeNode* source
    cdef Py_ssize_t i
    if node == NULL:
        raise MemoryError()
    Py_INCREF(derivative)
    recorder.serial += recorder.serial < UINT_MAX
    node[0] = TapeNode(recorder.last, NULL, NULL, NULL, <PyObject*>recorder, <PyObject*>derivative, 0,
                       recorder.serial, n, saves)
    if recorder.last != NULL:
        recorder.last.next = node
    recorder.last = node
    recorder.collectable_nodes += derivative.collectable
    for i in range(n):
        source = node_of(args[i], recorder) if args != NULL else NULL
        node_inputs(node)[i] = source
        if source != NULL:
            consume(source)
    return node


@cython.final
cdef class Crowd(NodeOwner):
    """Owns one leaf, which marks its tensor as tracked for as long as a recorder has this among its `twins`."""


cdef Tensor place_for_leaf(NodeOwner recorder, Tensor tensor):
    """The tensor to attach a new leaf to, so that the recorder tracks `tensor`."""
    cdef TapeNode* node = <TapeNode*>tensor.node
    cdef Py_ssize_t length = 0
    while node != NULL and type(<object>node.recorder) is not Crowd:
        node, length = node.sibling, length + 1
    if length < LONGEST_LIST and node == NULL:
        return tensor
    cdef Crowd crowd
    if node != NULL:
        crowd = <Crowd>node.recorder
    else:
        crowd = Crowd()
        attach(add_node(crowd, LEAF_DERIVATIVE, NULL, 0, 0), <PyObject*>tensor)
    if recorder.twins is None:
        recorder.twins = {}
    twin = recorder.twins[crowd] = alias(tensor)
    return twin


cdef TapeNode* node_of_twin(PyObject* tensor, NodeOwner recorder) noexcept:
    cdef TapeNode* node = <TapeNode*>(<Tensor>tensor).node
    cdef PyObject* twin
    while node != NULL:
        twin = PyDict_GetItem(recorder.twins, <object>node.recorder) if type(<object>node.recorder) is Crowd else NULL
        if twin != NULL:
            return <TapeNode*>(<Tensor>twin).node
        node = node.sibling
    return NULL


cdef inline bint pinned(TapeNode* node) noexcept:
    return node.consumers and (<Derivative>node.derivative).pins


cdef void consume(TapeNode* node) noexcept:
    if not node.consumers and (<Derivative>node.derivative).pins:
        Py_XINCREF(node.tensor)
    node.consumers += 1


cdef inline void unlist(TapeNode* node) noexcept:
    if node.previous != NULL:
        node.previous.next = node.next
    if node.next != NULL:
        node.next.previous = node.previous
    else:
        (<NodeOwner>node.recorder).last = node.previous
    # Through a pointer, since `-=` would take a reference to a recorder that may be in the middle of dying.
    (&(<NodeOwner>node.recorder).collectable_nodes)[0] -= (<Derivative>node.derivative).collectable


cdef void kill(TapeNode* first) noexcept:
    """Unlink a node that has no tensor and no consumers, and those that only it kept alive."""
    global dead
    cdef TapeNode* pending = first
    cdef TapeNode* node
    cdef TapeNode* source
    cdef unsigned int i
    unlist(first)
    first.next = NULL
    while pending != NULL:
        node = pending
        pending = node.next
        for i in range(node.inputs):
            source = node_inputs(node)[i]
            node_inputs(node)[i] = NULL
            if source == NULL:
                continue
            source.consumers -= 1
            if source.consumers:
                continue
            if source.tensor == NULL:
                unlist(source)
                source.next = pending
                pending = source
            elif (<Derivative>source.derivative).pins:
                node_inputs(node)[i] = <TapeNode*>source.tensor
        node.next = dead
        dead = node


cdef void release_dead() noexcept:
    global releasing, dead
    cdef TapeNode* node
    cdef size_t i, slots
    if dead == NULL or releasing:
        return
    releasing = True
    while dead != NULL:
        node = dead
        dead = node.next
        slots = <size_t>node.inputs + node.saves
        for i in range(slots):
            Py_XDECREF(<PyObject*>node_inputs(node)[i])
        Py_XDECREF(node.tensor)
        Py_XDECREF(node.derivative)
        ec_give_block(node, class_of(slots))
    releasing = False


cdef void release(TapeNode* node) noexcept:
    """Undo `consume`."""
    node.consumers -= 1
    if node.consumers:
        return
    if node.tensor == NULL:
        kill(node)
        release_dead()
    elif (<Derivative>node.derivative).pins:
        Py_XDECREF(node.tensor)


cdef void forget(PyObject* tensor) noexcept:
    """Detach a dying tensor from its nodes."""
    cdef TapeNode* node
    while (<Tensor>tensor).node != NULL:
        node = <TapeNode*>(<Tensor>tensor).node
        (<Tensor>tensor).node = node.sibling
        node.tensor = NULL
        if not node.consumers:
            kill(node)
    release_dead()


cdef Tensor take_history(Tensor tensor):
    """Take a tensor off the open recorders. Its nodes go on with the twin that this returns, for their consumers' sake.

    A closed tape keeps its node, since a rule may ask the tape of its own function for a gradient.
    """
    cdef Tensor twin = alias(tensor)
    cdef TapeNode** link = <TapeNode**>&tensor.node
    cdef TapeNode** end = <TapeNode**>&twin.node
    cdef TapeNode* node
    while link[0] != NULL:
        node = link[0]
        if (<NodeOwner>node.recorder).state is None and type(<object>node.recorder) is not Crowd:
            link = &node.sibling
            continue
        link[0], node.sibling, node.tensor = node.sibling, NULL, <PyObject*>twin
        end[0] = node
        end = &node.sibling
        if pinned(node):
            Py_INCREF(twin)
            Py_XDECREF(<PyObject*>tensor)
    return twin


cdef void clear_nodes(NodeOwner recorder) noexcept:
    global dead
    cdef TapeNode* node = recorder.last
    cdef TapeNode** link
    cdef unsigned int i
    recorder.last = NULL
    recorder.collectable_nodes = 0
    while node != NULL:
        if node.tensor != NULL:
            link = <TapeNode**>&(<Tensor>node.tensor).node
            while link[0] != node:
                link = &link[0].sibling
            link[0] = node.sibling
            if not pinned(node):
                node.tensor = NULL
        for i in range(node.inputs):
            node_inputs(node)[i] = NULL
        node.next = dead
        dead = node
        node = node.previous
    recorder.twins = None
    release_dead()


cdef traverseproc traverse_fields = (<PyTypeObject*>NodeOwner).tp_traverse
cdef inquiry clear_fields = (<PyTypeObject*>NodeOwner).tp_clear


cdef int traverse(PyObject* recorder, visitproc visit, void* argument) except -1:
    cdef TapeNode* node = (<NodeOwner>recorder).last if (<NodeOwner>recorder).collectable_nodes else NULL
    cdef int status
    while node != NULL:
        status = visit(node.derivative, argument) if (<Derivative>node.derivative).collectable else 0
        if status:
            return status
        node = node.previous
    return traverse_fields(recorder, visit, argument)


cdef int clear(object recorder) except -1:
    clear_nodes(<NodeOwner>recorder)
    return clear_fields(recorder)


(<PyTypeObject*>NodeOwner).tp_traverse = <traverseproc>traverse
(<PyTypeObject*>NodeOwner).tp_clear = <inquiry>clear
up.forget = forget
