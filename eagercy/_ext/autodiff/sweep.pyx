"""The reverse sweep.

It first lays the nodes that the targets reach into an array, running no Python code, and then works from that array
alone. So a rule may do anything, a second sweep of the same tape included.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.ref cimport Py_CLEAR, Py_INCREF, Py_XDECREF, PyObject, _Py_REFCNT
from cpython.sequence cimport PySequence_Fast_ITEMS

from eagercy._ext.autodiff cimport provenance
from eagercy._ext.autodiff.derivative cimport TracedDerivative
from eagercy._ext.autodiff.node cimport (
    PART, PASS, Derivative, NodeOwner, TapeNode, consume, node_inputs, node_of, node_saves, release,
)
from eagercy._ext.dispatch.apply cimport apply2, cast, filled, ones_like
from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.dispatch.opdef cimport Op, find_definition
from eagercy._ext.dispatch.sparse cimport SlicesBase, densify, join_slices
from eagercy._ext.dispatch.thread cimport active_state, thread_state
from eagercy._ext.kernels.gil cimport share_gil
from eagercy._ext.value cimport memory
from eagercy._ext.value.dtype cimport FLOAT32, NO_DTYPE, is_half, is_inexact
from eagercy._ext.value.tensor cimport Tensor, owns_data

cdef extern from "Python.h":
    int Py_EnterRecursiveCall(const char* where) except *
    void Py_LeaveRecursiveCall()

cdef enum:
    NO_STEP = 0x7FFFFFFF
    LARGE_BYTES = 1 << 20

ctypedef struct SweepStep:
    TapeNode* node
    PyObject* dense  # Owned. The sum so far: a Tensor, or for a node with several outputs a dict by index.
    PyObject* sparse  # Owned. A list of IndexedSlices, joined only once.
    size_t links  # Where the steps of its inputs are listed.
    unsigned int parent  # In the search.
    unsigned int visited_inputs
    bint source, reached, runs
    int narrow  # The 16-bit dtype of a sum that is being taken in float32, or NO_DTYPE.

ctypedef struct Sweep:
    SweepStep* steps
    unsigned int* links
    unsigned int* order  # The steps that run, inputs before their consumers.
    size_t step_count, step_room, link_count, link_room, order_count, order_room, widest

cdef Op add = None


cdef int make_room(void** items, size_t* room, size_t count, size_t size) except -1:
    cdef void* grown
    if count > room[0]:
        grown = PyMem_Realloc(items[0], max(2 * count, <size_t>64) * size)
        if grown == NULL:
            raise MemoryError()
        items[0], room[0] = grown, max(2 * count, <size_t>64)
    return 0


cdef inline unsigned int step_of(Sweep* work, TapeNode* node) except? 0:
    """The step for a node, which is added if it is new. A stale mark never points at a step for the same node."""
    if node == NULL:
        return NO_STEP
    if node.mark >= work.step_count or work.steps[node.mark].node != node:
        make_room(<void**>&work.steps, &work.step_room, work.step_count + 1, sizeof(SweepStep))
        node.mark = work.step_count
        work.steps[node.mark] = SweepStep(node, NULL, NULL, 0, NO_STEP, 0, False, False, False, NO_DTYPE)
        work.step_count += 1
    return node.mark


cdef inline bint is_needed(Sweep* work, unsigned int index) noexcept:
    return index != NO_STEP and (work.steps[index].source or work.steps[index].runs)


cdef inline int reach(Sweep* work, unsigned int index, unsigned int parent) except -1:
    cdef SweepStep* step = &work.steps[index]
    step.reached, step.parent, step.links = True, parent, work.link_count
    work.link_count += step.node.inputs
    work.widest = max(work.widest, <size_t>step.node.inputs)
    return make_room(<void**>&work.links, &work.link_room, work.link_count, sizeof(unsigned int))


cdef int search(Sweep* work, unsigned int index) except -1:
    """List, depth first, the steps between a target and the sources."""
    cdef SweepStep* step
    cdef unsigned int i, found
    if index == NO_STEP or work.steps[index].reached:
        return 0
    reach(work, index, NO_STEP)
    while index != NO_STEP:
        step = &work.steps[index]
        if step.visited_inputs < step.node.inputs:
            i = step.visited_inputs
            step.visited_inputs += 1
            found = step_of(work, node_inputs(step.node)[i])
            work.links[work.steps[index].links + i] = found
            if found != NO_STEP and not work.steps[found].reached:
                reach(work, found, index)
                index = found
            continue
        for i in range(step.node.inputs):
            step.runs = step.runs or is_needed(work, work.links[step.links + i])
        if step.runs:
            make_room(<void**>&work.order, &work.order_room, work.order_count + 1, sizeof(unsigned int))
            work.order[work.order_count] = index
            work.order_count += 1
        index = step.parent
    return 0


cdef inline bint is_private(PyObject* tensor) noexcept:
    return _Py_REFCNT(tensor) == 1 and (<Tensor>tensor).node == NULL and (<Tensor>tensor).weak_references == NULL


cdef inline void replace_sum(SweepStep* step, object total) noexcept:
    cdef PyObject* old = step.dense
    Py_INCREF(total)
    step.dense = <PyObject*>total
    Py_XDECREF(old)


cdef inline int finish_sum(SweepStep* step) except -1:
    if step.narrow != NO_DTYPE and step.dense != NULL:
        replace_sum(step, cast(<Tensor>step.dense, step.narrow))
        step.narrow = NO_DTYPE
    return 0


cdef int accumulate(SweepStep* step, PyObject** gradient) except -1:
    """Add a gradient to a step. This may take the reference, and then leaves NULL in its place."""
    cdef PyObject* old = step.dense
    if type(<object>gradient[0]) is not Tensor:
        if step.sparse == NULL:
            parts = []
            Py_INCREF(parts)
            step.sparse = <PyObject*>parts
        (<list>step.sparse).append(<object>gradient[0])
        return 0
    if old == NULL:
        step.dense, gradient[0] = gradient[0], NULL
        return 0
    if is_half((<Tensor>gradient[0]).code):
        step.narrow = (<Tensor>gradient[0]).code
        replace_sum(step, apply2(add, cast(<Tensor>old, FLOAT32), cast(<Tensor>gradient[0], FLOAT32)))
        return 0
    if active_state() is None:
        if is_private(old) and (<Elementwise>add.kernel).update(<Tensor>old, <Tensor>gradient[0], False):
            return 0
        if is_private(gradient[0]) and (<Elementwise>add.kernel).update(<Tensor>gradient[0], <Tensor>old, False):
            step.dense, gradient[0] = gradient[0], old
            return 0
    replace_sum(step, apply2(add, <Tensor>old, <Tensor>gradient[0]))
    return 0


cdef int deliver(SweepStep* step, object value) except -1:
    cdef PyObject* gradient = <PyObject*>value
    Py_INCREF(value)
    try:
        return accumulate(step, &gradient)
    finally:
        Py_XDECREF(gradient)


cdef object total_of(SweepStep* step, bint dense):
    """The whole gradient of a step, or None. It stays sparse if all of it is, unless `dense` is asked for."""
    cdef SlicesBase slices
    if step.sparse != NULL:
        slices = join_slices(<list>step.sparse)
        if step.dense == NULL and not dense:
            return slices
        Py_CLEAR(step.sparse)
        deliver(step, densify(slices))
    finish_sum(step)
    return None if step.dense == NULL else <object>step.dense


cdef list output_gradients(TapeNode* node, dict given):
    """One per output: zeros for an unused one, and None for one that cannot have a gradient."""
    cdef bytes codes = (<Derivative>node.derivative).output_codes
    cdef list gradients = []
    cdef Py_ssize_t i
    for i in range(0 if codes is None else len(codes)):
        gradient = given.get(i)
        if gradient is None and is_inexact(codes[i]):
            gradient = filled(<Tensor>node_saves(node)[i], codes[i], 0)
        gradients.append(gradient)
    return gradients or [None]


cdef bint add_in_place(Sweep* work, SweepStep* step) except -1:
    """Add a slice's gradient straight to its source's sum, so that `x[i]` in a loop does not cost all of `x`."""
    if not is_needed(work, work.links[step.links]) or type(<object>step.dense) is not Tensor:
        return False
    cdef SweepStep* parent = &work.steps[work.links[step.links]]
    # Each read of a variable is a step of its own.
    if parent.dense == NULL and not parent.source and (<Derivative>parent.node.derivative).kind == PASS:
        parent = &work.steps[work.links[parent.links]]
    if parent.dense == NULL or not is_private(parent.dense) or not owns_data(<Tensor>parent.dense):
        return False
    return (<TracedDerivative>step.node.derivative).routine.add_to(parent.dense, step.dense, node_saves(step.node))


cdef int run_step(Sweep* work, SweepStep* step, char* wanted, PyObject** results) except -1:
    cdef TapeNode* node = step.node
    cdef Derivative derivative = <Derivative>node.derivative
    cdef unsigned int* links = work.links + step.links
    cdef unsigned int i
    cdef SweepStep* parent
    if derivative.kind == PASS:
        if step.sparse != NULL:
            for part in <list>step.sparse:
                deliver(&work.steps[links[0]], part)
        if step.dense != NULL and step.source:
            deliver(&work.steps[links[0]], <object>step.dense)
        elif step.dense != NULL:
            accumulate(&work.steps[links[0]], &step.dense)
        return 0
    if step.sparse != NULL:
        total_of(step, True)
    if derivative.kind == PART:
        parent = &work.steps[links[0]]
        if parent.dense == NULL:
            parts = {}
            Py_INCREF(parts)
            parent.dense = <PyObject*>parts
        (<dict>parent.dense)[<object>node_saves(node)[0]] = <object>step.dense
        return 0
    if derivative.adds_in_place and active_state() is None and add_in_place(work, step):
        return 0
    for i in range(node.inputs):
        wanted[i], results[i] = is_needed(work, links[i]), NULL
    try:
        if type(<object>step.dense) is Tensor:
            derivative.backward(node, &step.dense, wanted, results)
        else:
            gradients = output_gradients(node, <dict>step.dense)
            derivative.backward(node, PySequence_Fast_ITEMS(gradients), wanted, results)
        if not step.source:
            # Letting go first leaves a gradient that was passed straight on free to be added to in place.
            Py_CLEAR(step.dense)
        for i in range(node.inputs):
            if results[i] != NULL:
                accumulate(&work.steps[links[i]], &results[i])
    finally:
        for i in range(node.inputs):
            Py_XDECREF(results[i])
    return 0


cdef int run(Sweep* work) except -1:
    cdef PyObject** results = <PyObject**>PyMem_Realloc(NULL, work.widest * (sizeof(PyObject*) + 1))
    cdef SweepStep* step
    cdef size_t i
    cdef double since = 0
    if results == NULL:
        raise MemoryError()
    outer_step = None
    try:
        if provenance.watchers:
            outer_step = thread_state().backward_step
        for i in reversed(range(work.order_count)):
            step = &work.steps[work.order[i]]
            if step.dense != NULL or step.sparse != NULL:
                finish_sum(step)
                if provenance.watchers:
                    provenance.enter_step(step.node, step.dense)
                run_step(work, step, <char*>(results + work.widest), results)
            if not step.source:
                Py_CLEAR(step.dense)
                Py_CLEAR(step.sparse)
            # Steps on small tensors are too quick to be worth a check each.
            if i % 64 == 63 or memory.live_buffer_bytes > LARGE_BYTES:
                PyErr_CheckSignals()
                if i % 64 == 63:
                    share_gil(&since)
    finally:
        PyMem_Free(results)
        if provenance.watchers:
            thread_state().backward_step = outer_step
    return 0


cdef list sweep(NodeOwner tape, list targets, list seeds, list sources):
    """The gradient, or None, of the target tensors for each source tensor. A seed of None means ones."""
    global add
    cdef Sweep work = Sweep(NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0)
    cdef list source_steps = [], target_steps = []
    cdef unsigned int index
    cdef size_t i
    if add is None:
        add = find_definition("Add").default()
    # A compiled rule that asks for a gradient would otherwise recurse until the C stack ends.
    Py_EnterRecursiveCall(b" in a backward pass")
    tape.sweeps += 1
    try:
        for tensor in sources:
            index = step_of(&work, node_of(<PyObject*>tensor, tape))
            source_steps.append(index)
            if index != NO_STEP:
                work.steps[index].source = True
        for tensor in targets:
            index = step_of(&work, node_of(<PyObject*>tensor, tape))
            search(&work, index)
            target_steps.append(index)
            # Holding the targets' nodes keeps alive all that they reach.
            if index != NO_STEP:
                consume(work.steps[index].node)
        for i, tensor in enumerate(targets):
            index = target_steps[i]
            if is_needed(&work, index):
                seed = seeds[i]
                deliver(&work.steps[index], ones_like(tensor) if seed is None else seed)
        run(&work)
        return [None if index == NO_STEP else total_of(&work.steps[index], False) for index in source_steps]
    finally:
        Py_LeaveRecursiveCall()
        for i in range(work.step_count):
            Py_XDECREF(work.steps[i].dense)
            Py_XDECREF(work.steps[i].sparse)
        for index in target_steps:
            if index != NO_STEP:
                release(work.steps[index].node)
        tape.sweeps -= 1
        PyMem_Free(work.steps)
        PyMem_Free(work.links)
        PyMem_Free(work.order)
