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
from eagercy._ext.autodiff.in_place cimport add_in_place
from eagercy._ext.autodiff.node cimport (
    PART, PASS, Derivative, NodeOwner, TapeNode, consume, node_inputs, node_of, node_saves, release,
)
from eagercy._ext.autodiff.routine cimport MAX_TERM_INPUTS, Routine
from eagercy._ext.dispatch.apply cimport apply, apply2, cast, filled, ones_like
from eagercy._ext.dispatch.elementwise cimport Elementwise
from eagercy._ext.dispatch.opdef cimport Op, find_definition
from eagercy._ext.dispatch.recursion cimport enter_recursive_call, leave_recursive_call
from eagercy._ext.dispatch.sparse cimport SlicesBase, densify, join_slices
from eagercy._ext.dispatch.thread cimport active_state, is_intercepted, thread_state
from eagercy._ext.kernels.gil cimport share_gil
from eagercy._ext.value cimport memory
from eagercy._ext.value.dtype cimport FLOAT32, INT32, INT64, INT_KIND, NO_DTYPE, is_half, is_inexact, kind
from eagercy._ext.value.tensor cimport Tensor

cdef enum:
    NO_STEP = 0x7FFFFFFF
    SMALL_SUM = 64  # Elements.
    LARGE_BYTES = 1 << 20

ctypedef struct SweepStep:
    TapeNode* node
    PyObject* dense  # Owned. The sum so far: a Tensor, or for a node with several outputs a dict by index.
    PyObject* sparse  # Owned. A list of IndexedSlices, joined only once.
    size_t links  # Where the steps of its inputs are listed.
    unsigned int parent  # In the search.
    unsigned int visited_inputs
    unsigned int serial  # The node's, while that holds this step's index.
    bint source, reached, runs
    int narrow  # The 16-bit dtype of a sum that is being taken in float32, or NO_DTYPE.

ctypedef struct Sweep:
    SweepStep* steps
    unsigned int* links
    unsigned int* order  # The steps that run, inputs before their consumers.
    size_t step_count, step_room, link_count, link_room, order_count, order_room, widest
    unsigned int oldest  # No node with a lower serial depends on a source.

cdef Op add = None


cdef int make_room(void** items, size_t* room, size_t count, size_t size) except -1:
    cdef void* grown
    if count > room[0]:
        grown = PyMem_Realloc(items[0], max(2 * count, <size_t>64) * size)
        if grown == NULL:
            raise MemoryError()
        items[0], room[0] = grown, max(2 * count, <size_t>64)
    return 0


cdef inline unsigned int step_of(Sweep* work, TapeNode* node, unsigned int oldest) except? 0:
    """The step for a node, which is added if it is new and its serial is at least `oldest`.

    The step's index stands in the node's `serial` until `restore_serials`, which saves each node a field.
    """
    if node == NULL:
        return NO_STEP
    if node.serial >= work.step_count or work.steps[node.serial].node != node:
        if node.serial < oldest:
            return NO_STEP
        make_room(<void**>&work.steps, &work.step_room, work.step_count + 1, sizeof(SweepStep))
        work.steps[work.step_count] = SweepStep(node, NULL, NULL, 0, NO_STEP, 0, node.serial, False, False, False,
                                                NO_DTYPE)
        node.serial = work.step_count
        work.step_count += 1
    return node.serial


cdef inline void restore_serials(Sweep* work) noexcept:
    cdef size_t i
    for i in range(work.step_count):
        work.steps[i].node.serial = work.steps[i].serial


cdef inline bint is_needed(Sweep* work, unsigned int index) noexcept:
    return index != NO_STEP and work.steps[index].source | work.steps[index].runs


cdef inline int reach(Sweep* work, unsigned int index, unsigned int parent) except -1:
    cdef SweepStep* step = &work.steps[index]
    step.reached, step.parent, step.links = True, parent, work.link_count
    work.link_count += step.node.inputs
    work.widest = max(work.widest, <size_t>step.node.inputs)
    return make_room(<void**>&work.links, &work.link_room, work.link_count, sizeof(unsigned int))


cdef int search(Sweep* work, unsigned int index) except -1:
    """List, depth first, the steps between a target and the sources."""
    cdef SweepStep* step
    cdef TapeNode* node
    cdef unsigned int i, found
    if index == NO_STEP or work.steps[index].reached:
        return 0
    reach(work, index, NO_STEP)
    while index != NO_STEP:
        step = &work.steps[index]
        if step.visited_inputs < step.node.inputs:
            i = step.visited_inputs
            step.visited_inputs += 1
            node = node_inputs(step.node)[i]
            found = step_of(work, node, work.oldest)
            step = &work.steps[index]  # The array may have moved.
            work.links[step.links + i] = found
            if found == NO_STEP:
                continue
            if work.steps[found].reached:
                step.runs |= is_needed(work, found)
            else:
                reach(work, found, index)
                index = found
            continue
        if step.runs:
            make_room(<void**>&work.order, &work.order_room, work.order_count + 1, sizeof(unsigned int))
            work.order[work.order_count] = index
            work.order_count += 1
        index = step.parent
        if index != NO_STEP:
            work.steps[index].runs |= step.source | step.runs
    return 0


cdef inline bint is_private(PyObject* tensor) noexcept:
    return _Py_REFCNT(tensor) == 1 and (<Tensor>tensor).weak_references == NULL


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


cdef inline int accumulate(SweepStep* step, PyObject** gradient) except -1:
    """Add a gradient to a step. This may take the reference, and then leaves NULL in its place."""
    if step.dense == NULL and type(<object>gradient[0]) is Tensor:
        step.dense, gradient[0] = gradient[0], NULL
        return 0
    return add_to_sum(step, gradient)


cdef int add_to_sum(SweepStep* step, PyObject** gradient) except -1:
    cdef PyObject* old = step.dense
    if type(<object>gradient[0]) is not Tensor:
        if step.sparse == NULL:
            parts = []
            Py_INCREF(parts)
            step.sparse = <PyObject*>parts
        (<list>step.sparse).append(<object>gradient[0])
        return 0
    if is_half((<Tensor>gradient[0]).code):
        step.narrow = (<Tensor>gradient[0]).code
        replace_sum(step, apply2(add, cast(<Tensor>old, FLOAT32), cast(<Tensor>gradient[0], FLOAT32)))
        return 0
    if (<Tensor>old).node == NULL and (<Tensor>gradient[0]).node == NULL and not is_intercepted(active_state()):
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


cdef int add_term(SweepStep* step, Op term, PyObject** args, Py_ssize_t n) except -1:
    """Add `term(*args[1:])`, which is mostly zeros, to a step's sum, at the cost of the rest. `args[0]` is scratch."""
    cdef PyObject* gradient
    cdef Py_ssize_t i
    for i in range(1, n):
        if is_half((<Tensor>args[i]).code):
            step.narrow = (<Tensor>args[i]).code
            replace_sum(step, cast(<Tensor>step.dense, FLOAT32))
            widened = cast(<Tensor>args[i], FLOAT32)
            args[i] = <PyObject*>widened
            break
    args[0] = step.dense
    result = add_in_place(term, args, n) if _Py_REFCNT(step.dense) == 1 else None
    if result is not None:
        replace_sum(step, result)
        return 0
    result = apply(term, args + 1, n - 1)
    Py_INCREF(result)
    gradient, result = <PyObject*>result, None
    try:
        return accumulate(step, &gradient)
    finally:
        Py_XDECREF(gradient)


cdef int add_slices(SweepStep* step, SlicesBase slices) except -1:
    cdef PyObject* args[4]
    # A user's rule may have made the slices, and `densify` checks them.
    if (step.dense == NULL or slices.dense_shape is None or slices.dense_shape.code not in (INT32, INT64)
            or kind(slices.indices.code) != INT_KIND or not is_inexact(slices.values.code)):
        return deliver(step, densify(slices))
    values, indices, dense_shape = slices.values, slices.indices, slices.dense_shape
    args[1], args[2], args[3] = <PyObject*>values, <PyObject*>indices, <PyObject*>dense_shape
    return add_term(step, find_definition("SlicesToDense").default(), args, 4)


cdef object total_of(SweepStep* step, bint dense):
    """The whole gradient of a step, or None. It stays sparse if all of it is, unless `dense` is asked for."""
    cdef SlicesBase slices
    if step.sparse != NULL:
        slices = join_slices(<list>step.sparse)
        if step.dense == NULL and not dense:
            return slices
        Py_CLEAR(step.sparse)
        add_slices(step, slices)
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


cdef bint add_to_input(Sweep* work, SweepStep* step) except -1:
    """Add a slice's gradient straight to its input's sum, so that `x[i]` in a loop does not cost all of `x`."""
    cdef Routine routine = (<TracedDerivative>step.node.derivative).routine
    cdef unsigned int index = work.links[step.links + routine.sparse_result()]
    cdef PyObject* args[MAX_TERM_INPUTS + 1]
    if not is_needed(work, index) or type(<object>step.dense) is not Tensor:
        return False
    cdef SweepStep* parent = &work.steps[index]
    # Each read of a variable is a step of its own.
    if parent.dense == NULL and not parent.source and (<Derivative>parent.node.derivative).kind == PASS:
        parent = &work.steps[work.links[parent.links]]
    if parent.dense == NULL:
        return False
    cdef Py_ssize_t count = routine.term_inputs(step.dense, node_saves(step.node), args + 1)
    add_term(parent, <Op>routine.instructions.op, args, count + 1)
    return True


cdef void hand_over_sums(Sweep* work, SweepStep* step, const char* wanted, PyObject** results) noexcept:
    """Give a graph's derivative the large sums of its inputs, so that it can add a few rows to them in place."""
    cdef SweepStep* parent
    cdef unsigned int i
    for i in range(step.node.inputs):
        if not wanted[i]:
            continue
        parent = &work.steps[work.links[step.links + i]]
        if parent.dense == NULL and not parent.source and (<Derivative>parent.node.derivative).kind == PASS:
            parent = &work.steps[work.links[parent.links]]
        if parent.dense != NULL and parent.narrow == NO_DTYPE and not 0 <= (<Tensor>parent.dense).count <= SMALL_SUM:
            results[i], parent.dense = parent.dense, NULL


cdef int run_step(Sweep* work, SweepStep* step, char* wanted, PyObject** results) except -1:
    cdef TapeNode* node = step.node
    cdef Derivative derivative = <Derivative>node.derivative
    cdef unsigned int* links = work.links + step.links
    cdef unsigned int i, inputs = node.inputs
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
    if derivative.adds_in_place and add_to_input(work, step):
        return 0
    for i in range(inputs):
        wanted[i], results[i] = is_needed(work, links[i]), NULL
    try:
        if derivative.holds_graphs:
            hand_over_sums(work, step, wanted, results)
            gradients = [(<dict>step.dense).get(j) for j in range(len(derivative.output_codes))]
            derivative.backward(node, PySequence_Fast_ITEMS(gradients), wanted, results)
            gradients = None
        elif type(<object>step.dense) is not Tensor:
            gradients = output_gradients(node, <dict>step.dense)
            derivative.backward(node, PySequence_Fast_ITEMS(gradients), wanted, results)
        elif derivative.updates_in_place and not step.source and _Py_REFCNT(step.dense) == 1:
            (<TracedDerivative>derivative).routine.run(&step.dense, 1, node_saves(node), wanted, results, True)
        else:
            derivative.backward(node, &step.dense, wanted, results)
        if not step.source:
            # Letting go first leaves a gradient that was passed straight on free to be added to in place.
            Py_CLEAR(step.dense)
        for i in range(inputs):
            if results[i] != NULL:
                accumulate(&work.steps[links[i]], &results[i])
    finally:
        for i in range(inputs):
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
    cdef Sweep work = Sweep(NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0, 0 if tape.reordered else tape.serial)
    cdef list source_steps = [], target_steps = []
    cdef unsigned int index
    cdef size_t i
    if add is None:
        add = find_definition("Add").default()
    # A compiled rule that asks for a gradient would otherwise recurse until the C stack ends.
    enter_recursive_call(b" in a backward pass")
    tape.sweeps += 1
    try:
        try:
            for tensor in sources:
                index = step_of(&work, node_of(<PyObject*>tensor, tape), 0)
                source_steps.append(index)
                if index != NO_STEP:
                    work.steps[index].source = True
                    work.oldest = min(work.oldest, work.steps[index].serial)
            for tensor in targets:
                index = step_of(&work, node_of(<PyObject*>tensor, tape), 0)
                search(&work, index)
                target_steps.append(index)
                # Holding the targets' nodes keeps alive all that they reach.
                if index != NO_STEP:
                    consume(work.steps[index].node)
        finally:
            restore_serials(&work)
        for i, tensor in enumerate(targets):
            index = target_steps[i]
            if is_needed(&work, index):
                seed = seeds[i]
                deliver(&work.steps[index], ones_like(tensor) if seed is None else seed)
        run(&work)
        return [None if index == NO_STEP else total_of(&work.steps[index], False) for index in source_steps]
    finally:
        leave_recursive_call()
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
