import gc
import inspect
import io
import json
import re
import sys
import threading
import weakref

import numpy as np
import pytest

import eagercy as ec


def here():
    return sys._getframe(1).f_lineno


class Layer:
    def __init__(self):
        self.w = None

    @ec.function
    def __call__(self, x):
        if self.w is None:
            self.w = ec.Variable(2 * ec.ones_like(x) + x)
            self.w.assign_add(1.0)
        return self.w * x


def test_variables_are_made_on_the_first_call_of_each_instance():
    first, second = Layer(), Layer()
    assert [first(ec.constant(v)).numpy() for v in (1.0, 2.0)] == [4, 8]
    assert second(ec.constant(3.0)).numpy() == 18
    assert Layer()(ec.constant(1.0)).numpy() == 4
    references = [weakref.ref(first), weakref.ref(first.w)]
    del first
    assert [reference() for reference in references] == [None, None]


def test_a_method_keeps_its_name_and_signature():
    assert [Layer().__call__.__qualname__ for _ in range(2)] == ["Layer.__call__"] * 2
    assert list(inspect.signature(Layer().__call__).parameters) == ["x"]


def test_a_nested_function_may_make_variables():
    layer = Layer()
    outer = ec.function(lambda x: layer(x + 1) + 1)
    assert [outer(ec.constant(v)).numpy() for v in (0.0, 1.0, 1.0)] == [5, 9, 9]


def test_a_random_initial_value_is_drawn_once():
    made = []

    @ec.function
    def draw():
        if not made:
            made.append(ec.Variable(ec.random.normal([3])))
        return made[0] + 0, ec.random.normal([3])

    ec.random.set_seed(3)
    expected = [ec.random.normal([3]).tolist() for _ in range(3)]
    ec.random.set_seed(3)
    assert [[t.tolist() for t in draw()] for _ in range(2)] == [expected[:2], expected[::2]]


def test_variables_that_cannot_be_made_are_refused():
    with pytest.raises(ValueError, match="new variable on every call"):
        ec.function(lambda: ec.Variable(1.0) + 1)()
    with pytest.raises(ValueError, match="has none yet"):
        ec.function(lambda x: ec.Variable(x)).get_concrete_function(ec.TensorSpec([]))
    v = ec.Variable(1.0)
    with pytest.raises(ValueError, match="assigned to"):
        ec.function(lambda: ec.Variable(v.assign(2.0) + 0))()


def test_reads_and_assignments_keep_their_order():
    @ec.function
    def step(v):
        before = v.read_value()
        v.assign_add(1.0)
        return before, v * 1, v.assign(v * 2)

    v = ec.Variable(1.0)
    assert [[float(t) for t in step(v)] for _ in range(2)] == [[1, 2, 4], [4, 5, 10]]


def test_input_signature_serves_every_size_and_refuses_the_rest():
    @ec.function(input_signature=[ec.TensorSpec([None, 2]), {"k": ec.TensorSpec([], ec.int32)}])
    def f(x, extra, scale=2.0):
        return ec.reduce_sum(x) * scale, ec.shape(x)[0] + extra["k"]

    assert [t.numpy() for t in f([[1, 2]], {"k": 1})] == [6, 2]
    assert [t.numpy() for t in f(extra={"k": 0}, x=np.ones((3, 2)))] == [12, 3]
    assert f.trace_count == 1
    assert f.get_concrete_function() is f.get_concrete_function(ec.TensorSpec([4, 2]), {"k": 1})
    for x, text in [(ec.ones([2]), r"shape \(None, 2\)"), (ec.ones([1, 2], ec.int32), "dtype float32"), ("a", "conv")]:
        with pytest.raises(TypeError, match=f"argument 'x'.*{text}"):
            f(x, {"k": 1})
    with pytest.raises(TypeError, match="argument 'scale'"):
        f([[1, 2]], {"k": 1}, 3.0)
    with pytest.raises(TypeError, match="list of TensorSpecs"):
        ec.function(f, input_signature=[1])


def test_a_concrete_function_checks_its_arguments():
    concrete = ec.function(lambda x, n: x * n).get_concrete_function(ec.TensorSpec([None]), 3)
    assert concrete(ec.ones([2])).tolist() == concrete(x=[1, 1], n=3).tolist() == [3, 3]
    assert concrete.structured_outputs == ec.TensorSpec([None])
    for args in [(), (ec.ones([2]), 4), (ec.ones([2, 2]),), (ec.ones([2]), 3, 3)]:
        with pytest.raises(TypeError):
            concrete(*args)


def test_nested_functions_may_close_over_traced_tensors():
    box = []
    inner = ec.function(lambda y: box[-1] * y)

    @ec.function
    def outer(x):
        box.append(x + 1)
        return inner(inner(x))

    assert [outer(ec.constant(2.0)).numpy(), outer(ec.constant([3.0])).numpy()] == [18, 48]


def test_misuse_of_a_traced_tensor_says_what_to_do():
    with pytest.raises(TypeError, match=r"cond or while_loop.*py_func"):
        ec.function(lambda x: x if x > 0 else -x)(ec.constant(1.0))
    escaped = []
    ec.function(lambda x: escaped.append(x * 2))(ec.constant(1.0))
    for use in (lambda: escaped[0] + 1, escaped[0].numpy, ec.function(lambda: escaped[0] + 1)):
        with pytest.raises(TypeError, match=f"{re.escape(__file__)}:.* no value outside"):
            use()
    with pytest.raises(TypeError, match="must return tensors"):
        ec.function(object)()
    with pytest.raises(ValueError, match="needs Tout"):
        ec.function(lambda: ec.py_func(lambda: 1.0, []))()
    assert (ec.constant(1.0) + 1).numpy() == 2


def test_results_are_tensors_of_their_own():
    x = ec.constant(2.0)
    a, b, c = ec.function(lambda x: (ec.identity(x), x * x, x * x))(x)
    assert len({id(t) for t in (x, a, b, c)}) == 4


def test_a_trace_owns_its_callables():
    class Callable:
        def __call__(self, a):
            return a * 2

    references = []

    @ec.function
    def f(x):
        callables = Callable(), Callable()
        references.extend(map(weakref.ref, callables))
        return ec.py_func(callables[0], [x], x.dtype) + ec.numpy_func(callables[1], [x], x.dtype)

    f(ec.constant(1.0))
    gc.collect()
    assert f(ec.constant(2.0)).numpy() == 8
    del f
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_declared_shape_is_checked():
    op = ec.register_op("Shrink", inputs="x: float32", outputs="y: float32", kernel=lambda x: x[1:], infer=lambda x: x)
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        ec.function(lambda x: op(x) * 2 + 1)(ec.ones([3]))


def test_an_error_in_a_replay_names_its_line():
    f, line = ec.function(lambda x, y: ec.tanh(x + y) * 2, [ec.TensorSpec([None])] * 2), here()
    with pytest.raises(ec.errors.InvalidArgumentError, match=rf"traced at {re.escape(__file__)}:{line}\) \[Op:Add\]$"):
        f([1, 2], [1, 2, 3])
    g, line = ec.function(lambda: ec.py_func(lambda: {}["key"], [], [])), here()
    with pytest.raises(KeyError, match=f"{re.escape(__file__)}:{line}"):
        g()


def test_inspection():
    f, line = ec.function(lambda x: ec.cond(x > 0, lambda: ec.exp(x), lambda: x * float("nan"))), here()
    concrete = f.get_concrete_function(ec.TensorSpec([]))
    definition = json.loads(json.dumps(concrete.function_def(), allow_nan=False))
    assert (definition["name"], [node["op"] for node in definition["nodes"]]) == (concrete.name, ["Greater", "If"])
    info = concrete.debug_info()
    assert [entry["op"] for entry in info.values()] == ["Greater", "If", "Exp", "Mul"]
    assert all((e["file"], e["line"]) == (__file__, line) and "ec.cond" in e["source"] for e in info.values())
    assert "float32[] = Exp(%0)" in str(concrete)


def test_run_functions_eagerly():
    seen = []
    f = ec.function(lambda x: seen.append(x.numpy().tolist()), input_signature=[ec.TensorSpec([None])])
    ec.config.run_functions_eagerly(True)
    try:
        f([1, 2])
        f(np.ones(1))
    finally:
        ec.config.run_functions_eagerly(False)
    assert (seen, f.trace_count) == ([[1, 2], [1]], 0)


def test_print_runs_on_every_call(capsys):
    f = ec.function(lambda x: ec.print("x:", x, {"n": [x[0], None]}, output_stream=sys.stdout))
    f(ec.constant([1.0, 2.5]))
    f(ec.constant([3.0, 4.0]))
    ec.print(ec.reshape(np.arange(14), [2, 7]), ec.constant("a"), summarize=1, sep="|")
    assert tuple(capsys.readouterr()) == (
        "x: [1 2.5] {'n': [1, None]}\nx: [3 4] {'n': [3, None]}\n",
        "[[0 ... 6]\n [7 ... 13]]|a\n",
    )
    stream = io.StringIO()
    ec.print(ec.constant(["a"]), end="", output_stream=stream)
    assert stream.getvalue() == '["a"]'


def test_a_replay_is_reentrant():
    @ec.function
    def factorial(n):
        smaller = lambda: ec.ensure_shape(ec.py_func(factorial, [n - 1], n.dtype), [])  # noqa: E731
        return (n + 0) * ec.cond(n > 1, smaller, lambda: 1.0)

    assert (factorial(ec.constant(5.0)).numpy(), factorial.trace_count) == (120, 1)


def test_threads_share_one_trace():
    f = ec.function(lambda x: ec.reduce_sum(ec.numpy_func(np.sort, [x * 2 + 1], x.dtype) * 0.5 + x))
    results = {}

    def work(value):
        results[value] = {float(f(ec.fill([50_000], float(value)))) for _ in range(10)}

    threads = [threading.Thread(target=work, args=(value,)) for value in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (results, f.trace_count) == ({value: {50_000 * (2 * value + 0.5)} for value in range(4)}, 1)


def test_a_warm_call_enters_no_python():
    v = ec.Variable(0.0)
    f = ec.function(lambda x, by: {"y": ec.while_loop(lambda y: y < 9, lambda y: [y * by + v.assign_add(1)], [x])})
    x, entered = ec.constant(1.0), []
    f(x, 2)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_qualname))
    try:
        f(x, by=2)
    finally:
        sys.setprofile(None)
    assert entered == []


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("labels_shape", [[1, 1], [None, 1], [None, None]])
def test_labels_are_not_broadcast_along_classes_of_unknown_number(labels_shape, axis):
    specs = [ec.TensorSpec(labels_shape), ec.TensorSpec([None, None])]
    loss = ec.function(lambda y, x: ec.nn.softmax_cross_entropy_with_logits(y, x, axis), specs)
    assert loss(ec.ones([1, 1]), ec.ones([1, 1])).tolist() == [0]
    with pytest.raises(ec.errors.InvalidArgumentError):
        loss(ec.ones([1, 1]), ec.ones([3, 3]))
