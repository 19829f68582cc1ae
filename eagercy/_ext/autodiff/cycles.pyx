"""Frees dropped tensors that only their own nodes keep alive.

A node lives while its tensor does, so the two form a cycle if the node holds the tensor: through a rule that closes
over its output, as one of several saved outputs, or through a tangent that a tape recorded. Python's collector sees
neither tensors nor nodes. So such outputs are listed, and now and then each gets a trial deletion: pretend that its
nodes release what they hold, and follow the reference counts that would reach zero. If the nodes would then die,
nothing else can reach them, and they release it for real.
"""

cimport cython
from cpython.object cimport Py_TYPE, PyObject, visitproc
from cpython.ref cimport Py_INCREF, Py_XDECREF, _Py_REFCNT

from eagercy._ext.autodiff.node cimport PART, RULE, Blocked, Derivative, NodeOwner, TapeNode, node_inputs, node_saves
from eagercy._ext.value cimport memory
from eagercy._ext.value.tensor cimport Tensor

import gc
from weakref import ref

from eagercy.errors import FailedPreconditionError

cdef extern from "Python.h":
    bint is_container "PyObject_IS_GC" (PyObject* value)

cdef enum:
    SPARE_WATCHED = 4
    SPARE_BYTES = 1 << 16

cdef list watched = []  # (weak reference, how many consumers it had at first), oldest first.
cdef Py_ssize_t survivors = 0, bytes_after = 0
cdef bint collecting = False
cdef str FREED = "This tensor's history was freed when only weak references and finalisers could reach it"


@cython.final
cdef class Dropped(Derivative):
    """The derivative of a node that was freed, in case a weak reference or a finaliser brings its tensor back."""

    def __cinit__(self, bint pins):
        self.kind, self.pins = RULE, pins

    cdef int backward(self, TapeNode* node, PyObject** grads, const char* wanted, PyObject** results) except -1:
        raise FailedPreconditionError(FREED)


cdef tuple DROPPED = (Dropped(False), Dropped(True))
cdef Blocked NO_TANGENT = Blocked(FREED)


@cython.final
@cython.no_gc
cdef class TrialDeletion:
    """Once made, it creates no container, so that no collection and no Python code can change the graph under it."""

    cdef dict lost  # By address, how many references a shared object or node would lose.
    cdef set candidates  # The addresses of the nodes that are to release what they hold.
    cdef list objects, nodes  # The addresses of those that would die, and have yet to release what they hold.
    cdef Py_ssize_t dead  # How many of the candidates would die.

    def __cinit__(self):
        self.lost, self.candidates, self.objects, self.nodes = {}, set(), [], []

    cdef bint would_die(self, void* address, Py_ssize_t references) except -1:
        if references == 1:
            return True
        key = <size_t>address
        cdef Py_ssize_t count = self.lost.get(key, 0) + 1
        self.lost[key] = count
        return count == references

    cdef int drop(self, PyObject* value) except -1:
        # A recorder's own traversal would count its nodes' derivatives a second time.
        if type(<object>value) is Tensor or is_container(value) and not isinstance(<object>value, NodeOwner):
            if self.would_die(value, _Py_REFCNT(value)):
                self.objects.append(<size_t>value)
        return 0

    cdef int drop_contents(self, TapeNode* node) except -1:
        cdef unsigned int i
        for i in range(node.saves):
            self.drop(node_saves(node)[i])
        return self.drop(node.derivative) if (<Derivative>node.derivative).collectable else 0

    cdef int drop_consumer(self, TapeNode* node) except -1:
        # A pinned tensor is released by the last consumer, and any tensor counts as one reference to its node.
        cdef bint pinned = (<Derivative>node.derivative).pins and node.tensor != NULL
        if pinned and self.would_die(&node.consumers, node.consumers):
            self.drop(node.tensor)
        return self.drop_node(node)

    cdef int drop_node(self, TapeNode* node) except -1:
        if self.would_die(node, <Py_ssize_t>node.consumers + (node.tensor != NULL)):
            self.nodes.append(<size_t>node)
        return 0

    cdef bint is_garbage(self, PyObject* tensor) except -1:
        """Whether the tensor's nodes are garbage, given that the caller holds one reference to it."""
        cdef TapeNode* node = <TapeNode*>(<Tensor>tensor).node
        cdef PyObject* value
        cdef unsigned int i
        self.lost.clear()
        self.candidates.clear()
        self.dead = 0
        while node != NULL:
            self.candidates.add(<size_t>holder(node))
            self.drop_contents(holder(node))
            node = node.sibling
        self.drop(tensor)
        while self.objects or self.nodes:
            if self.objects:
                value = <PyObject*><size_t>self.objects.pop()
                if type(<object>value) is not Tensor:
                    if Py_TYPE(<object>value).tp_traverse(value, <visitproc>visit, <void*>self):
                        raise MemoryError()
                    continue
                if (<Tensor>value).proxy != NULL:
                    self.drop((<Tensor>value).proxy)
                node = <TapeNode*>(<Tensor>value).node
                while node != NULL:
                    self.drop_node(node)
                    node = node.sibling
                continue
            node = <TapeNode*><size_t>self.nodes.pop()
            if <size_t>node not in self.candidates:
                self.drop_contents(node)
            else:
                self.dead += 1
                if self.dead == len(self.candidates):
                    self.objects.clear()
                    self.nodes.clear()
                    return True
            for i in range(node.inputs):
                if node_inputs(node)[i] != NULL:
                    self.drop_consumer(node_inputs(node)[i])
        return False


cdef int visit(PyObject* value, void* trial) except -1:
    return (<TrialDeletion>trial).drop(value)


cdef inline TapeNode* holder(TapeNode* node) noexcept:
    """The node that holds the saves and the rule behind a tensor's node."""
    return node_inputs(node)[0] if (<Derivative>node.derivative).kind == PART else node


cdef Py_ssize_t consumers_of(Tensor tensor) noexcept:
    cdef TapeNode* node = <TapeNode*>tensor.node
    cdef Py_ssize_t count = 0
    while node != NULL:
        count += node.consumers
        node = node.sibling
    return count


cdef inline int replace(PyObject** slot, object value, list released) except -1:
    released.append(<object>slot[0])
    Py_XDECREF(slot[0])
    Py_INCREF(value)
    slot[0] = <PyObject*>value
    return 0


cdef int release_contents(TapeNode* node, list released) except -1:
    """Move what a node holds into a list, so that no Python code runs yet."""
    cdef Derivative derivative = <Derivative>node.derivative
    cdef unsigned int i
    if derivative.kind == RULE:
        replace(&node.derivative, DROPPED[derivative.pins], released)
        (&(<NodeOwner>node.recorder).collectable_nodes)[0] -= derivative.collectable
    for i in range(node.saves):
        replace(node_saves(node) + i, None if derivative.kind == RULE else NO_TANGENT, released)
    return 0


cdef int collect(bint thorough) except -1:
    """Try the watched, newest first, since each may be all that keeps an older one alive."""
    global bytes_after, collecting, survivors
    cdef TrialDeletion trial = TrialDeletion()
    cdef list released = [], kept = []
    cdef Py_ssize_t i, count = len(watched)
    cdef TapeNode* reachable = NULL  # Outputs of one op stand together, and share the answer.
    cdef TapeNode* node
    if collecting:
        return 0
    collecting = True
    try:
        for i in reversed(range(count)):
            reference, consumers = <tuple>watched[i]
            tensor = reference()
            node = NULL if tensor is None else <TapeNode*>(<Tensor>tensor).node
            if node == NULL:
                continue
            if holder(node) != reachable and (thorough or consumers_of(<Tensor>tensor) <= <Py_ssize_t>consumers):
                if trial.is_garbage(<PyObject*>tensor):
                    for address in trial.candidates:
                        release_contents(<TapeNode*><size_t>address, released)
                    tensor = None
                    released.clear()
                    continue
                reachable = holder(node)
            kept.append(watched[i])
        kept.reverse()
        watched[:count] = kept
        survivors, bytes_after = len(watched), memory.live_buffer_bytes
    finally:
        collecting = False
    return 0


def on_collection(phase, info):
    """Join in Python's full collections."""
    if phase == "start" and info["generation"] == 2:
        collect(True)


cdef int watch_for_cycle(Tensor output) except -1:
    # Waiting for the list to double, or for memory to grow by a share, keeps the cost per op constant.
    global bytes_after
    if output.node == NULL:
        return 0
    if not watched and on_collection not in gc.callbacks:
        gc.callbacks.append(on_collection)
    watched.append((ref(output), consumers_of(output)))
    bytes_after = min(bytes_after, memory.live_buffer_bytes)
    if (len(watched) > 2 * survivors + SPARE_WATCHED
            or memory.live_buffer_bytes - bytes_after > bytes_after // 4 + 64 * survivors + SPARE_BYTES):
        collect(False)
    return 0
