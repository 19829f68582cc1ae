import concurrent.futures
import gc

import pytest

import eagercy as ec

CONTEXT = ec.runtime.context()


def test_identity():
    assert ec.runtime.context() is CONTEXT and CONTEXT.id > 0
    assert ec.constant(1).device == f"{CONTEXT.host_address_space}/device:CPU:0"


def test_the_op_log_hears_every_thread_while_it_is_open():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(ec.exp, 1.0).result()
        with CONTEXT.executed_ops() as outer:
            ec.add(1, 2)
            with CONTEXT.executed_ops() as inner, ec.device("CPU:1"):
                pool.submit(ec.tanh, 1.0).result()
                ec.negative(1)
            with ec.runtime.Executor(True):
                ec.py_func(ec.square, [2], ec.int32).numpy()
        pool.submit(ec.exp, 1.0).result()
    assert (outer, inner) == (["Add", "Tanh", "Neg", "EagerPyFunc", "Square"], ["Tanh", "Neg"])


def test_the_library_holds_live_functions():
    concrete = ec.function(lambda x: x + 1).get_concrete_function(ec.constant(1))
    name = concrete.name
    assert CONTEXT.function_def(name) == concrete.function_def() and name in CONTEXT.list_function_names()
    del concrete
    gc.collect()
    with pytest.raises(ec.errors.NotFoundError, match=name):
        CONTEXT.function_def(name)


def test_graphs_are_collected_as_they_run(executor):
    function, x = ec.function(lambda x: x * x), ec.constant(2.0)
    with CONTEXT.collect_graphs() as graphs:
        function(x)
        with executor:
            function(x).numpy()
    function(x)
    assert graphs == [function.get_concrete_function(x).function_def()] * 2


def test_ops_run_as_cached_functions():
    v = ec.Variable([1.0, 2.0])
    CONTEXT.run_ops_as_functions = True
    try:
        with CONTEXT.collect_graphs() as graphs:
            assert (ec.add(1, 2).tolist(), ec.add([1], [2]).tolist()) == (3, [3])
        with ec.GradientTape() as tape:
            y = ec.py_func(lambda: ec.reduce_sum(v * v), [], ec.float32)
        assert tape.gradient(y, v).tolist() == [2.0, 4.0]
        with pytest.raises(ec.errors.InvalidArgumentError, match=r"broadcast \[Op:Add\]"):
            ec.add([1, 2], [1, 2, 3])
    finally:
        CONTEXT.run_ops_as_functions = False
    assert len(graphs) == 2 and graphs[0] == graphs[1] and graphs[0]["name"].startswith("wrapped_Add")


def test_jit_rewrite_is_the_default_for_fusion():
    from eagercy._ext.program.interpreter import get_fusion_default

    before = CONTEXT.jit_rewrite
    CONTEXT.jit_rewrite = not before
    try:
        assert CONTEXT.jit_rewrite == get_fusion_default() != before
    finally:
        CONTEXT.jit_rewrite = before
