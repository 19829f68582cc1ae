"""A trace must not keep alive the objects that it was traced for."""

import copy
import gc
import pickle
import weakref

import pytest

import eagercy as ec


def python_op(model, x):
    return ec.py_func(lambda x: x * model.w, [x], x.dtype)


def custom_op(model, x):
    result = ec.custom_op(lambda x: x * model.factor)(x)
    ec.custom_op(lambda x: x)  # The registry keeps the latest op of each name.
    return result


def untraced_rule(model, x):
    return ec.custom_gradient(lambda x: (x * 2, lambda g: g * model.missing))(x)


def python_op_in_a_rule(model, x):
    return ec.custom_gradient(lambda x: (x * 2, lambda g: python_op(model, g)))(x)


def python_op_in_a_loop(model, x):
    return ec.foldl(lambda x, _: ec.reshape(python_op(model, x), []), ec.zeros([1]), x)


def gradient_of_a_python_op(model, x):
    return ec.grad(lambda x: python_op(model, x))(x)


def recomputed(model, x):
    return ec.grad(ec.recompute_grad(lambda x: x * model.w))(x)


BODIES = [
    python_op,
    custom_op,
    untraced_rule,
    python_op_in_a_rule,
    python_op_in_a_loop,
    gradient_of_a_python_op,
    recomputed,
]


class Plain:
    def __init__(self):
        self.w, self.factor = ec.Variable(2.0), 2.0

    @ec.function
    def method(self, body, x):
        return body(self, x)

    @ec.function(input_signature=[ec.TensorSpec([], ec.float32)])
    def declared(self, x):
        return python_op(self, x)


class Model(Plain, ec.Module):
    pass


def is_freed(make, call):
    model = make()
    assert float(call(model)) == 2
    gc.collect()
    assert float(call(model)) == 2
    reference = weakref.ref(model)
    del model
    gc.collect()
    return reference() is None


@pytest.mark.parametrize("cls", [Plain, Model])
@pytest.mark.parametrize("body", BODIES)
def test_an_instance_and_an_argument_are_freed(cls, body):
    one, traced = ec.constant(1.0), ec.function(body)
    assert is_freed(cls, lambda model: model.method(body, one))
    assert is_freed(cls, lambda model: traced(model, one))
    assert traced.trace_count == 1


def test_other_ways_to_pass_an_object():
    one = ec.constant(1.0)
    bound = ec.function(lambda method: ec.py_func(method, [], ec.float32))
    in_branch = ec.function(lambda v, x: ec.cond(x > 0, lambda: v.assign(2.0) * x, lambda: x))
    assert is_freed(Plain, lambda model: model.declared(one))
    assert is_freed(type("Reader", (Plain,), {"read": lambda self: self.w}), lambda model: bound(model.read))
    assert is_freed(lambda: ec.Variable(2.0), lambda v: in_branch(v, one))


def test_an_owned_trace_does_not_show():
    model = Model()
    model.method(python_op, ec.constant(1.0))
    assert list(vars(model)) == ["w", "factor"] and len(model.variables) == 1
    assert b"_function" not in pickle.dumps(model)
    for other in (copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert type(vars(other)) is dict and list(vars(other)) == ["w", "factor"]
        assert other.method.trace_count == 0


def test_an_owned_trace_goes_with_its_function():
    model, traced = Plain(), ec.function(python_op)
    reference = weakref.ref(traced.get_concrete_function(model, ec.constant(1.0)))
    gc.collect()
    assert reference() is not None
    del traced
    gc.collect()
    assert reference() is None


def test_a_shared_dict_stays_shared():
    model = Plain()
    attributes = vars(model)
    assert float(model.method(python_op, ec.constant(1.0))) == 2 and vars(model) is attributes


def test_a_concrete_function_needs_only_its_tensors():
    model, one = Plain(), ec.constant(1.0)
    concrete = ec.function(lambda m, x, n, y: m.factor * x + n * y).get_concrete_function(model, one, 10, one)
    assert float(concrete(2.0, 3.0)) == float(concrete(2.0, y=3.0)) == float(concrete(model, 2.0, 10, 3.0)) == 34
    with pytest.raises(TypeError, match="differs"):
        concrete(Plain(), 2.0, 10, 3.0)
