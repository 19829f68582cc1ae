"""`vmap` gives what a loop gives, or an error."""

import gc
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec
from eagercy._ext.value.storage import live_tensors


def t64(value):
    return ec.constant(value, "float64")


W, XS, GRID = t64(0.7), t64([1.0, -2.0, 3.0, 0.2]), t64([[1.0, -2.0], [3.0, 4.0], [-0.5, 0.1]])


def loop(f):
    return lambda xs: ec.stack([f(x) for x in ec.unstack(xs)])


def slope(f):
    return lambda w, *rest: ec.jvp(lambda v: f(v, *rest), [w], [ec.ones_like(w)])[1]


def total(values):
    return ec.reduce_sum(ec.sin(values))


@ec.custom_gradient
def clipped(x):
    return x * 1.0, lambda g: ec.clip_by_value(g, -0.3, 0.3)


def scaled_gradient(w, x):
    return ec.custom_gradient(lambda v: (ec.sin(v), lambda g: g * x))(w)


@ec.custom_gradient
def exponential(x):
    y = ec.exp(ec.stop_gradient(x))
    return y, lambda g: g * y


array_op = ec.custom_op(lambda a, b: np.sin(a * b), numpy=True, name="BatchedArrays", infer=lambda a, b: a)
array_op.defgrad(lambda g, out, a, b: (g * b * ec.cos(a * b), 2 * g * a * ec.cos(a * b)))
ufunc_op = ec.custom_op(np.hypot, name="BatchedUfunc")
ufunc_op.defgrad(lambda g, out, a, b: (g * a / out, 2 * g * b / out))


def with_batching_rule(name, numpy):
    op = ec.custom_op(lambda a, b: a * b, numpy=numpy, name=name, infer=lambda a, b: a)
    op.defgrad(lambda g, out, a, b: (g * out, 2 * g * a))
    op.defvmap(lambda in_axes, a, b: a * b)
    return op


def python_op(w, x):
    return ec.ensure_shape(ec.py_func(lambda a, b: a * a * b if a > 0.5 else ec.sin(a + b), [x, w], "float64"), [])


def uneven_loop(w, x):
    return ec.while_loop(lambda y: y * y < 30, lambda y: [y * (1 + w) + 0.1 * x], [x])[0]


def branch_in_loop(w, x):
    def step(i, y):
        return i + 1, ec.cond(y > 0, lambda: y - ec.sqrt(y * w), lambda: ec.sin(y) * x)

    return ec.while_loop(lambda i, y: i < 3, step, [0, x])[1]


FUNCTIONS = {
    "plain": lambda w, x: ec.sin(w * x) * w,
    "shared result": lambda w, x: ec.exp(w),
    "identity": lambda w, x: x,
    "rule": lambda w, x: exponential(w * x),
    "rule on a shared value": lambda w, x: exponential(w) * x,
    "array op": array_op,
    "ufunc op": ufunc_op,
    "defvmap on arrays": with_batching_rule("BatchedByRule", numpy=True),
    "defvmap on tensors": with_batching_rule("BatchedTensorsByRule", numpy=False),
    "py_func": python_op,
    "recompute": lambda w, x: ec.recompute_grad(lambda a: ec.sin(a * x) * a)(w),
    "recomputed branch": lambda w, x: ec.recompute_grad(lambda a: ec.cond(x > 0, lambda: ec.sin(a * x), lambda: a))(w),
    "nested branches": lambda w, x: ec.cond(x > 0, lambda: FUNCTIONS["branch"](w, x - 0.5), lambda: uneven_loop(w, x)),
    "large branch": lambda w, x: ec.cond(x > 0, lambda: total(x * w * np.ones(2000)), lambda: w * x),
    "traced": ec.function(lambda w, x: ec.sin(w * x)),
    "branch": lambda w, x: ec.cond(x > 0, lambda: ec.sqrt(x * w), lambda: w),
    "shared branch": lambda w, x: ec.cond(w > 0, lambda: x * w * w, lambda: w),
    "rule in a branch": lambda w, x: ec.cond(x > 0, lambda: exponential(x * w), lambda: exponential(w)),
    "py_func in a branch": lambda w, x: ec.cond(x > 0, lambda: python_op(w, x), lambda: x * w),
    "uneven loop": uneven_loop,
    "traced uneven loop": ec.function(uneven_loop),
    "branch in a loop": branch_in_loop,
    "scan": lambda w, x: ec.reduce_sum(ec.scan(lambda s, row: ec.sin(s * x + row * w), XS, w)),
}
NESTINGS = {
    "value": lambda over, f: over(lambda x: f(W, x))(XS),
    "grad of vmap": lambda over, f: ec.grad(lambda w, xs: total(over(lambda x: f(w, x))(xs)), (0, 1))(W, XS),
    "vmap of grad": lambda over, f: over(lambda x: ec.stack(ec.grad(f, (0, 1))(W, x)))(XS),
    "jvp of vmap": lambda over, f: slope(lambda w: over(lambda x: f(w, x))(XS * w))(W),
    "vmap of jvp": lambda over, f: over(lambda x: slope(f)(W, x))(XS),
    "vmap of two grads": lambda over, f: over(lambda x: ec.grad(ec.grad(f))(W, x))(XS),
    "vmap of jvp of grad": lambda over, f: over(lambda x: slope(ec.grad(f))(W, x))(XS),
    "grad of vmap of grad": lambda over, f: ec.grad(lambda w: total(over(lambda x: ec.grad(f)(w, x))(XS * w)))(W),
    "two grads of vmap": lambda over, f: ec.grad(ec.grad(lambda w: total(over(lambda x: f(w, x))(XS))))(W),
    "two vmaps": lambda over, f: ec.grad(lambda w: total(over(over(lambda x: ec.grad(f)(w, x)))(GRID)))(W),
    "crossed vmaps": lambda over, f: over(lambda x: over(lambda w: ec.grad(f)(w, x))(t64([0.7, 0.4])))(XS),
    "vmap of traced grad": lambda over, f: over(lambda x: ec.function(ec.grad(f))(W, x))(XS),
}


@pytest.mark.parametrize(("nesting", "name"), list(itertools.product(NESTINGS, FUNCTIONS)))
def test_nestings(nesting, name):
    def run(over):
        return ec.concat([ec.reshape(y, [-1]) for y in ec.nest.flatten(NESTINGS[nesting](over, FUNCTIONS[name]))], 0)

    expected = run(loop)
    assert_allclose(run(ec.vmap), expected, rtol=1e-9, atol=1e-12, equal_nan=False)
    assert_allclose(ec.function(run)(ec.vmap), expected, rtol=1e-9, atol=1e-12, equal_nan=False)


@pytest.mark.parametrize("f", [lambda w, x: clipped(w) * x, scaled_gradient], ids=["nonlinear", "closure"])
@pytest.mark.parametrize("nesting", ["grad of vmap", "vmap of grad"])
def test_a_rule_on_a_shared_value_gets_each_examples_gradient(nesting, f):
    def run(over):
        return ec.nest.flatten(NESTINGS[nesting](over, f))[0]

    assert_allclose(run(ec.vmap), run(loop))
    assert_allclose(ec.function(run)(ec.vmap), run(loop))


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_python_op_may_close_over_batched_and_tracked_values(nesting):
    def run(over):
        def closing(w, x):
            return ec.py_func(lambda: ec.sin(x * w) if x > 0 else w * w, [], "float64")

        return ec.nest.flatten(NESTINGS[nesting.replace("traced grad", "grad")](over, closing))[0]

    assert_allclose(run(ec.vmap), run(loop))


@pytest.mark.parametrize("name", ["plain", "branch", "uneven loop", "py_func", "rule"])
def test_gradients_of_a_variable(name):
    v = ec.Variable(W)

    def gradient(function):
        with ec.GradientTape() as tape:
            y = function()
        return tape.gradient(y, v)

    def f(x):
        return ec.cond(x > -1, lambda: FUNCTIONS[name](v * 1, x), lambda: ec.py_func(lambda: v * v, [], "float64"))

    for run in (lambda over: over(lambda x: gradient(lambda: f(x)))(XS), lambda over: gradient(lambda: over(f)(XS))):
        assert_allclose(run(ec.vmap), run(loop))


def test_a_rule_that_closes_over_a_tracked_batched_value_says_so():
    def f(x):
        z = 2 * x
        return ec.custom_gradient(lambda a: (a * z, lambda g: g))(x)

    with pytest.raises(LookupError):
        ec.grad(lambda xs: total(ec.vmap(f)(xs)))(XS)
    with pytest.raises(LookupError):
        ec.grad(lambda xs: ec.custom_gradient(lambda a: (total(ec.vmap(ec.sin)(xs)) + a, lambda g: g))(W))(XS)


def test_a_recorded_operation_on_shared_values_is_not_given_a_sum():
    def f(w, x):
        y = ec.stop_gradient(w)
        ec.record_operation("Clip", [y], [w], lambda g: [ec.minimum(g, 1)])
        return y * x

    assert_allclose(ec.vmap(ec.grad(f), (None, 0))(W, XS), [1, -2, 1, 0.2])
    with pytest.raises(LookupError, match="each example's gradient"):
        ec.grad(lambda w: total(ec.vmap(f, (None, 0))(w, XS)))(W)


def test_an_op_with_only_a_numpy_body_runs_for_each_example_and_defvmap_once():
    calls = []
    op = ec.custom_op(lambda a, *, k=1: calls.append(a.shape) or k * np.sum(a, -1), numpy=True, name="BatchedCount")
    assert_allclose(ec.vmap(op)(GRID), GRID.numpy().sum(1))
    op.defvmap(lambda in_axes, a, k: calls.append(in_axes) or op(a, k=k))
    assert_allclose(ec.vmap(lambda a: op(a, k=2))(GRID), 2 * GRID.numpy().sum(1))
    assert calls == [(2,), (2,), (2,), (0,), (3, 2)]
    op.defvmap(lambda in_axes, a: a[0])
    with pytest.raises(ValueError, match="3 examples"):
        ec.vmap(op)(GRID)


@pytest.mark.parametrize("wrap", [lambda f: f, ec.function])
def test_a_branch_runs_only_for_its_examples(wrap):
    table = t64([5.0, 6.0])
    lookup = wrap(ec.vmap(lambda i: ec.cond(i < 2, lambda: ec.gather(table, i), lambda: t64(0))))
    assert [lookup(ec.constant(i)).tolist() for i in ([1, 7, 0], [2, 3, 4], [1, 1, 0])] == [
        [6, 0, 5],
        [0] * 3,
        [6, 6, 5],
    ]


@pytest.mark.parametrize("wrap", [lambda f: f, ec.function])
def test_limits_of_turns(wrap):
    def count(n, most):
        return ec.while_loop(lambda i, s: i < n, lambda i, s: (i + 1, s + i), [0, 0], maximum_iterations=most)[1]

    assert wrap(ec.vmap(count, (0, None)))(ec.constant([0, 2, 9]), 4).tolist() == [0, 1, 6]
    assert wrap(ec.vmap(count))(ec.constant([9, 2, 9]), ec.constant([0, 5, 3])).tolist() == [0, 1, 3]


def test_a_loop_with_many_lengths_does_not_recurse():
    lengths = ec.range(1200)
    counted = ec.vmap(lambda n: ec.while_loop(lambda i: i < n, lambda i: i + 1, [0]))(lengths)
    assert counted.tolist() == lengths.tolist()


@pytest.mark.parametrize("name", ["plain", "branch", "uneven loop", "branch in a loop", "scan", "rule"])
def test_a_trace_need_not_know_the_number_of_examples(name):
    f = FUNCTIONS[name]
    for run in (
        lambda over, xs: over(lambda x: f(W, x))(xs),
        lambda over, xs: ec.grad(lambda w: total(over(lambda x: f(w, x))(xs)))(W),
    ):
        traced = ec.function(lambda xs, run=run: run(ec.vmap, xs), [ec.TensorSpec([None], "float64")])
        for xs in (XS, XS[:1]):
            assert_allclose(traced(xs), run(loop, xs))


def test_unknown_sizes_must_agree_too():
    traced = ec.function(ec.vmap(ec.add), [ec.TensorSpec([None], "float64")] * 2)
    for pair in [(XS, XS[:1]), (XS[:1], XS)]:
        with pytest.raises(ValueError, match="shape"):
            traced(*pair)


def test_axes():
    f = ec.vmap(
        lambda a, b, *, k: {"y": a["p"] * b + a["q"][0] + k, "b": b, "n": None},
        ({"p": -1, "q": None}, None),
        {"y": 1, "b": None, "n": 0},
    )
    found = f({"p": GRID, "q": [1.0]}, XS[:3], k=t64([10, 20]))
    assert_allclose(found["y"], GRID.numpy() * XS.numpy()[:3, None] + [11, 21])
    assert (found["b"].shape, found["n"]) == ((3,), None)
    assert ec.vmap(lambda x: 2, out_axes=-1)(np.ones((3, 2))).tolist() == [2, 2, 2]
    assert ec.vmap(lambda x: ec.sort(x)[:1] @ x[:1])(ec.zeros([0, 3])).shape == (0,)
    assert ec.vectorized_map(lambda pair: pair[0] + pair[1], (XS, XS[:1])).tolist() == (XS + 1).tolist()


def test_indexing_by_a_batched_integer():
    rows = ec.constant([2, -1, 0])
    for f in (
        lambda i: GRID[i],
        lambda i: GRID.T[:, i],
        lambda i: GRID[i, 1],
        lambda i: GRID[i, ::-1],
        lambda i: GRID[i, None],
    ):
        assert_allclose(ec.vmap(f)(rows), loop(f)(rows))
    assert_allclose(
        ec.vmap(lambda i: ec.grad(lambda a: a[i, 0] ** 2)(GRID))(rows)[:, :, 0], [[0, 0, -1], [0, 0, -1], [2, 0, 0]]
    )


def test_numpy_functions_take_batched_values():
    def f(row):
        return np.sum(np.sin(row) * np.linalg.norm(row)) + np.mean(np.stack([row, row]))

    assert_allclose(ec.vmap(f)(GRID), [f(row) for row in GRID.numpy()])


def test_python_floats_keep_their_digits():
    for f in (
        lambda x: ec.where(x > 0, 0.1, 0.2) * x,
        lambda x: ec.grad(lambda w: ec.sin(w * x))(0.7) * x,
        lambda x: ec.cond(x > 0, lambda: 0.1, lambda: 0.2) * x,
        lambda x: ec.grad(lambda w: ec.cond(x > 0, lambda: w * x, lambda: w * w * x))(0.7) * x,
    ):
        assert_allclose(ec.vmap(f)(XS), loop(f)(XS), rtol=1e-14)


DRAWS = {
    "normal": lambda x: ec.random.normal([2]),
    "uniform": lambda x: ec.random.uniform([2], 0, 10**9, "int64"),
    "gamma": lambda x: ec.random.gamma([2], x * x, dtype="float64"),
    "poisson": lambda x: ec.random.poisson([2], 1e9),
    "shuffle": lambda x: ec.random.shuffle(ec.range(30)),
    "categorical": lambda x: ec.random.categorical(ec.zeros([2, 1000]), 3),
    "dropout": lambda x: ec.nn.dropout(ec.ones([60]), 0.5),
    "in a branch": lambda x: ec.cond(x > 0, lambda: ec.random.normal([2]), lambda: ec.random.uniform([2])),
    "in a loop": lambda x: ec.scan(lambda s, _: s + ec.random.normal([]), XS, 0.0),
    "in a trace": lambda x: ec.function(lambda: ec.random.normal([2]))(),
    "in numpy": lambda x: ec.numpy_func(np.random.default_rng().random, [], ec.TensorSpec([], "float64")),
}


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize("wrap", [lambda f: f, ec.function])
def test_each_example_draws_its_own(name, wrap):
    found = wrap(ec.vmap(ec.vmap(DRAWS[name])))(GRID)
    assert found.shape == (3, 2, *DRAWS[name](W).shape)
    assert len(np.unique(found.numpy().reshape(6, -1), axis=0)) == 6


def test_recomputing_replays_each_examples_draws():
    noisy = ec.recompute_grad(lambda x: x * ec.random.normal([], dtype="float64"))
    values, slopes = ec.vmap(ec.value_and_grad(noisy))(XS)
    assert_allclose(slopes * XS, values)
    values, pullback = ec.vjp(ec.vmap(noisy), XS)
    assert_allclose(pullback(XS)[0], values)


def test_writes():
    v = ec.Variable(0.0, dtype="float64")
    ec.vmap(ec.vmap(lambda x: (v.assign_add(1), x)[1]))(GRID)
    assert v.numpy() == 6
    for f, pattern in [
        (v.assign, "batched value"),
        (lambda x: v.assign(v + 1), "both read and write"),
        (lambda x: v.assign_add(1) * x, "both read and write"),
        (lambda x: ec.cond(x > 0, lambda: (v.assign_add(1), x)[1], lambda: x), "branch"),
        (ec.Variable, "outside vmap"),
        (lambda x: ec.random.set_seed(1), "seed"),
        (lambda x: ec.random.Generator.from_seed(1), "generator"),
    ]:
        for wrap in (lambda f: f, ec.function):
            with pytest.raises(TypeError, match=pattern):
                wrap(ec.vmap(f))(XS)
    assert v.numpy() == 6


@pytest.mark.parametrize(
    ("call", "error", "pattern"),
    [
        (lambda: ec.vmap(ec.add)(XS, XS[:1]), ValueError, "4 and 1"),
        (lambda: ec.vmap(ec.sin)(W), ValueError, "axis 0"),
        (lambda: ec.vmap(ec.sin, None)(XS), ValueError, "at least one"),
        (lambda: ec.vmap(ec.sin, (0, 0))(XS), ValueError, "2 entries"),
        (lambda: ec.vmap(ec.sin, [{"a": 0}])(XS), ValueError, "nested"),
        (lambda: ec.vmap(ec.sin, "0"), TypeError, "in_axes"),
        (lambda: ec.vmap(ec.sin, 0, None)(XS), ValueError, "out_axes"),
        (lambda: ec.vmap(ec.sin, 0, 1)(XS), ValueError, "out_axes"),
        (lambda: ec.vmap(float)(XS), TypeError, "py_func"),
        (lambda: ec.vmap(lambda x: x[x > 0])(GRID), ValueError, "cannot depend"),
        (lambda: ec.vmap(ec.range)(ec.range(3)), ValueError, "cannot depend"),
        (lambda: ec.vmap(lambda x: ec.cond(x > 0, lambda: XS, lambda: XS[1:]))(XS), ValueError, "cannot depend"),
        (lambda: ec.vmap(lambda x: ec.reduce_sum(x, -2))(GRID), IndexError, "rank 1"),
        (lambda: ec.vmap(lambda x: x + XS)(GRID), ValueError, r"\(2,\)"),
        (lambda: ec.vmap(ec.linalg.det)(GRID[:2]), ValueError, r"\(2,\)"),
        (lambda: ec.vmap(ec.nn.softmax)(XS), ValueError, "Softmax"),
    ],
)
def test_misuse(call, error, pattern):
    with pytest.raises(error, match=pattern):
        call()


def test_a_value_that_escapes():
    kept = []
    ec.vmap(kept.append)(XS)
    assert "batched" in repr(kept[0])
    for use in (
        ec.sin,
        float,
        ec.function(ec.sin),
        lambda x: ec.vmap(lambda y: y + x)(XS),
        lambda x: ec.vmap(lambda y: x)(XS),
    ):
        with pytest.raises(TypeError, match="escaped"):
            use(kept[0])
    with pytest.raises(TypeError, match="escaped"):
        ec.vmap(lambda x: (ec.cond(x > 0, lambda: kept.append(2 * x), lambda: None), kept[-1]))(XS)


def test_a_tape_from_outside_cannot_answer_inside():
    with ec.GradientTape(persistent=True) as tape:
        tape.watch(W)
        y = W * W
        for f in (lambda x: tape.gradient(x * W, W), tape.watch):
            with pytest.raises(ValueError, match="outside vmap"):
                ec.vmap(f)(XS)
        gradients = ec.vmap(lambda g: tape.gradient(y, W, g))(XS)
    assert_allclose(gradients, 1.4 * XS.numpy())


@pytest.mark.parametrize("name", ["rule", "branch", "uneven loop", "py_func", "defvmap on arrays", "rule in a branch"])
def test_nothing_is_left_alive(name):
    def count():
        for nesting in ("grad of vmap", "vmap of grad", "grad of vmap of grad"):
            NESTINGS[nesting](ec.vmap, FUNCTIONS[name])
        gc.collect()
        gc.collect()
        return live_tensors()[0]

    assert count() >= count()


def test_an_array_crosses_an_uneven_loop_in_a_trace():
    def powers(n):
        array = ec.TensorArray("int32", 3, element_shape=[])
        return ec.while_loop(lambda i, a: i < n, lambda i, a: (i + 1, a.write(i, 2**i)), [0, array])[1].stack()

    assert ec.function(ec.vmap(powers))(ec.constant([1, 3])).tolist() == [[1, 0, 0], [1, 2, 4]]
    with pytest.raises(TypeError, match="use function"):
        ec.vmap(powers)(ec.constant([1, 3]))


def test_numerics_checks_see_every_example():
    ec.debugging.enable_check_numerics()
    try:
        with pytest.raises(ValueError, match="Sqrt made NaN"):
            ec.vmap(ec.sqrt)(XS)
    finally:
        ec.debugging.disable_check_numerics()


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, ec.function])
def test_a_second_derivative_through_what_only_an_ops_rule_closes_over(inside, shared, wrap):
    def example(w, x):
        scale = w if shared else w * x
        square = ec.custom_op(lambda v: v * v, name="Square2")
        square.defgrad(lambda g, out, v: g * v * scale)
        return ec.grad(lambda v: ec.sin(square(v)))(x) ** 2

    def second(mapped):
        if inside:
            return mapped(lambda x: ec.grad(example)(W, x))(XS)
        return ec.grad(lambda w: total(mapped(lambda x: example(w, x))(XS)))(W)

    assert_allclose(wrap(lambda: second(ec.vmap))(), second(loop))


def test_an_op_with_a_rule_refuses_a_gradient_for_what_its_body_closes_over():
    def example(w, x):
        scaled = ec.custom_op(lambda v: v * w, name="Scaled")
        scaled.defgrad(lambda g, out, v: g * w)
        return scaled(x)

    with pytest.raises(LookupError):
        ec.vmap(ec.grad(example), (None, 0))(W, XS)
    with pytest.raises(LookupError):
        ec.grad(lambda w: total(ec.vmap(example, (None, 0))(w, XS)))(W)
    with pytest.raises(LookupError):
        ec.vmap(ec.grad(example))(XS, XS)


@pytest.mark.parametrize("mapped", [loop, ec.vmap])
def test_a_traced_op_whose_body_closes_over_a_traced_tensor_has_no_zero_gradient(mapped):
    def example(w, x):
        return ec.custom_op(lambda v: v * w, name="Scaled")(x)

    with pytest.raises(ValueError, match="traced tensor"):
        ec.function(lambda w: mapped(lambda x: ec.grad(example)(w, x))(XS))(W)


@pytest.mark.parametrize("mapped", [loop, ec.vmap])
def test_an_ops_rule_in_a_traced_branch_closes_over_a_value_from_outside(mapped):
    def example(w, x):
        square = ec.custom_op(lambda v: v * v, name="Square2")
        square.defgrad(lambda g, out, v: g * v * x * x)
        return ec.sin(ec.cond(x > 0, lambda: square(w), lambda: w * 3))

    second = ec.grad(lambda x: ec.grad(example)(W, x) ** 2)
    assert_allclose(ec.function(mapped(second))(XS), loop(second)(XS))


def test_a_trace_refuses_a_batched_value_that_has_escaped():
    def escape(xs):
        kept = []
        ec.vmap(lambda x: kept.append(x))(xs)
        return kept[0] * 2

    with pytest.raises(TypeError, match="escaped"):
        ec.function(ec.grad(escape))(XS)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_does_not_repeat_shared_indices(axis):
    x, indices = np.random.default_rng(0).random((4, 3, 3)), ec.constant([[2, 0], [2, 2]])
    gradient = ec.grad(lambda x: ec.reduce_sum(ec.gather(x, indices, axis=axis) ** 2))
    names = {node.name for node in ec.function(ec.vmap(gradient)).get_concrete_function(x)._graph.nodes}
    assert "BroadcastTo" not in names and {"GatherV2", "GatherV2Grad"} <= names
    np.testing.assert_allclose(ec.vmap(gradient)(x).numpy(), [gradient(each).numpy() for each in x])


def test_nesting_past_the_highest_rank_is_an_error():
    def nested(x, depth):
        return ec.vmap(lambda y: nested(y, depth - 1))(ec.stack([x])) if depth else x

    assert nested(ec.constant(1.0), 31).ndim == 31
    with pytest.raises(ec.errors.InvalidArgumentError, match="32"):
        nested(ec.constant(1.0), 34)
