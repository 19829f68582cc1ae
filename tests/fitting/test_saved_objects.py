"""What a checkpoint finds in a program's objects, and how it matches them again."""

import collections
import copy
import dataclasses
import functools
import logging
import threading
import types
import weakref

import numpy as np
import pytest
import safetensors.numpy

import eagercy as ec
from eagercy.errors import InvalidArgumentError
from tests.fitting.test_checkpoints import listed

Generator = ec.random.Generator


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint"


def module(**attributes):
    result = ec.Module()
    vars(result).update(attributes)
    return result


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    item: object
    other: object = None


class Plain:
    def __init__(self, item):
        self.__item = item

    def get(self):
        return self.__item


class Slotted(ec.Module):
    __slots__ = ("item",)

    def __init__(self, item):
        self.item = item


class Layers(list):
    def __init__(self, item):
        self.item = item


def in_an_optimizer(item):
    optimizer = ec.optimizers.SGD()
    optimizer.average = item
    return optimizer


def in_an_array(item):
    array = np.empty(1, object)
    array[0] = module(item=item)
    return array


def with_attribute(holder, item):
    holder.item = item
    return holder


HOLDERS = {
    "module": lambda item: module(item=item),
    "dataclass": Record,
    "namespace": lambda item: types.SimpleNamespace(item=[item]),
    "object": Plain,
    "slots": Slotted,
    "class": lambda item: type("Layer", (ec.Module,), {"item": item})(),
    "class's module": lambda item: type("Layer", (ec.Module,), {"shared": module(item=item)})(),
    "class's list": lambda item: type("Layer", (ec.Module,), {"shared": [item]})(),
    "mapping's attribute": lambda item: module(layers=with_attribute(collections.UserDict(a=1), item)),
    "partial's attribute": lambda item: with_attribute(functools.partial(print), item),
    "method's function": lambda item: types.MethodType(lambda self: item, module()),
    "field with a function": lambda item: Record([item, ec.nn.relu]),
    "field with a dtype": lambda item: types.SimpleNamespace(layer={"w": item, "dtype": ec.float32}),
    "list's attribute": lambda item: module(layers=Layers(item)),
    "deque": lambda item: collections.deque([item]),
    "array": in_an_array,
    "method": lambda item: Plain(item).get,
    "partial": lambda item: functools.partial(print, item),
    "closure": lambda item: lambda: item,
    "traced": lambda item: ec.function(lambda: item),
    "optimizer": in_an_optimizer,
    "schedule": lambda item: ec.optimizers.SGD(lambda step: item),
}


@pytest.mark.parametrize("wrap", [lambda part: part, lambda part: module(part=part)], ids=["root", "inside"])
@pytest.mark.parametrize("name", HOLDERS)
def test_variables_and_generators_are_found(path, name, wrap):
    variable, used, fresh = ec.Variable(0.0), Generator.from_seed(1), Generator.from_seed(2)
    used.normal([3])
    for saved, restored in [(ec.Variable(5.0), variable), (used, fresh)]:
        ec.save(path, wrap(HOLDERS[name](saved)))
        ec.load(path, into=wrap(HOLDERS[name](restored)))
    assert (variable.item(), fresh.normal([2]).tolist()) == (5, used.normal([2]).tolist())


def test_other_attributes_are_skipped(path):
    np.savez(path.with_name("data.npz"), x=[1])
    with np.load(path.with_name("data.npz")) as closed:
        pass
    logger = logging.getLogger(__name__)
    logger.far = ec.Variable(2.0)
    others = [threading.Lock(), logger, np, ec.tanh, ec.grad(abs), ec.ones([2]), {1, 2}, Record(closed), {(1, 2): "a"}]
    model = module(w=ec.Variable(1.0), others=others, gone=Record(weakref.proxy(module())))
    model.predict = ec.function(lambda w=model.w: model.w * w)
    ec.save(path, model)
    assert listed(ec.load(path, into=module(w=ec.Variable(0.0)))) == {"w": 1}


def test_a_dataclass_outside_modules_keeps_its_plain_fields(path):
    ec.save(path, types.SimpleNamespace(w=ec.Variable(1.0), epoch=3, activation=ec.tanh))
    assert listed(ec.load(path)) == {"w": 1, "epoch": 3}


@pytest.mark.parametrize("hide", [lambda x: {x}, lambda x: {x: 1}, lambda x: {(0, 1): x}, lambda x: Record({x})])
def test_a_place_without_a_name_is_an_error(path, hide):
    layer = module(w=ec.Variable(1.0))
    with pytest.raises(TypeError, match="Cannot save the Variable at 'layers/.*w'"):
        ec.save(path, module(layers=hide(layer)))
    ec.save(path, module(layers=hide(layer), first=layer))
    with pytest.raises(InvalidArgumentError, match="no name"):
        ec.load(path, into=module(layers=hide(copy.deepcopy(layer)), first=layer))


@pytest.mark.parametrize(
    "hide",
    [
        lambda x: with_attribute(ec.Variable(0.0), x),
        lambda x: with_attribute(Generator.from_seed(1), x),
        lambda x: with_attribute(collections.OrderedDict(item=1), x),
        lambda x: with_attribute(threading.local(), x),
        lambda x: (x for _ in range(2)),
        lambda x: iter([x]),
        lambda x: collections.defaultdict(lambda: x),
        lambda x: {"a": x}.get,
    ],
)
def test_a_variable_that_is_held_in_an_unusual_way_is_not_left_out(path, hide):
    variable = ec.Variable(1.0)
    with pytest.raises(TypeError, match="Cannot save the Variable at 'holder/"):
        ec.save(path, module(holder=hide(variable)))
    ec.save(path, module(holder=hide(variable), w=variable))
    assert ec.load(path)["w"].item() == 1


def test_a_class_that_lists_its_instances_saves_only_one(path):
    first, second = (cls := type("Layer", (ec.Module,), {"instances": []}))(), cls()
    first.w, second.w = ec.Variable(1.0), ec.Variable(2.0)
    cls.instances += [first, second]
    ec.save(path, first)
    assert listed(ec.load(path)) == {"w": 1}


def test_a_plain_object_at_the_root_needs_every_variable(path):
    ec.save(path, with_attribute(Plain(ec.Variable(1.0)), ec.Variable(2.0)))
    with pytest.raises(InvalidArgumentError, match="'item'.*no variable"):
        ec.load(path, into=Plain(ec.Variable(0.0)))


def test_what_cannot_be_restored_is_an_error(path):
    ec.save(path, {"a": {"v": ec.Variable(1.0), "w": ec.Variable(2.0), "t": ec.ones([])}, "g": Generator.from_seed(1)})
    v = ec.Variable(0.0)
    for into, pattern in [
        ({"a": {"v": v}}, "'a/w'.*no variable"),
        ({"a": {"v": v, "w": ec.zeros([])}}, "'a/w'.*no variable"),
        ({"a": {"v": v, "w": v}}, "same variable as 'a/v'"),
        ({"a": Plain(v)}, "'a/_Plain__item'.*no tensor"),
        ({"g": ec.Variable(np.zeros(6, np.int64))}, "has a generator"),
        ({"a": {"v": v, "w": None, "t": Generator.from_seed(1)}}, "'a/t'.*not a generator's state"),
        ({"a": {"v": v, "w": None}, "h": Generator.from_seed(1)}, "'h'.*no tensor"),
        ({"epoch": 0}, "no variable or generator"),
    ]:
        with pytest.raises(InvalidArgumentError, match=pattern):
            ec.load(path, into=into)
    assert v.item() == 0
    ec.load(path, into={"a": {"v": v, "w": None}})
    assert v.item() == 1


def test_a_variable_that_only_a_reference_holds(path):
    with pytest.raises(TypeError, match="Cannot save the Variable at 'rates/"):
        ec.save(path, module(rates={ec.Variable(1.0).ref(): 0.1}))
    ec.save(path, module(w=ec.Variable(1.0).ref()))
    ec.load(path, into=module(w=(variable := ec.Variable(0.0)).ref()))
    assert variable.item() == 1


def densely_connected(count, value, make):
    layers = []
    model = module(layers=layers)
    for i in range(count):
        layers.append(make(w=ec.Variable(value * i), inputs=layers[-3:], model=model))
    return model


@pytest.mark.parametrize("make", [module, types.SimpleNamespace])
def test_shared_objects_are_saved_once(path, make):
    model, fresh = densely_connected(60, 1.0, make), densely_connected(60, 0.0, make)
    ec.save(path, [model.layers[-1], model])
    loaded = ec.load(path, into=[fresh.layers[-1], fresh])
    assert len(safetensors.numpy.load_file(path)) == 60
    assert [layer.w.item() for layer in fresh.layers] == list(range(60))
    assert [layer["w"].item() for layer in loaded[1]["layers"].values()] == list(range(60))


def test_the_result_has_a_shared_variable_at_each_path(path):
    model = module(encoder=module(w=ec.Variable(1.0)))
    model.encoder.parent, model.decoder = model, module(w=model.encoder.w)
    ec.save(path, {"part": model.encoder, "model": model})
    assert listed(ec.load(path)) == {
        "part": {"w": 1, "parent": {"decoder": {"w": 1}}},
        "model": {"encoder": {"w": 1}, "decoder": {"w": 1}},
    }
    safetensors.numpy.save_file({"encoder.w": np.array(4, "f")}, path)
    ec.load(path, into=model)
    assert model.decoder.w.item() == 4


def test_a_long_chain_of_modules(path):
    def chain(first):
        return functools.reduce(lambda inner, _: module(inner=inner), range(1500), first)

    variable = ec.Variable(0.0)
    ec.save(path, chain(ec.Variable(1.0)))
    ec.load(path, into=chain(variable))
    assert variable.item() == 1


def test_a_generator_is_saved_and_restored_in_its_place_among_queued_draws(path):
    generator = Generator.from_seed(1)
    with ec.runtime.Executor(is_async=True):
        generator.normal([100_000])
        ec.save(path, generator)
        first = generator.normal([100_000])
        ec.load(path, into=generator)
        assert generator.normal([100_000]).tolist() == first.tolist()


def step(optimizer, variables):
    optimizer.apply([v**3 for v in variables], variables)


@pytest.mark.parametrize("resumed", [[0, 1, 2], [2, 1, 0], [1], [3, 2]])
@pytest.mark.parametrize("files", [1, 2])
@pytest.mark.parametrize("mode", ["fresh", "traced", "built", "copied", "saved again"])
def test_slots_go_back_to_their_variables(path, mode, files, resumed):
    variables, optimizer = [ec.Variable(float(i + 1)) for i in range(4)], ec.optimizers.Adam(0.1)
    step(optimizer, variables[2:3])
    step(optimizer, variables[:3])
    copies, fresh = [ec.Variable(0.5) for _ in range(4)], ec.optimizers.Adam(0.1)
    run = ec.function(step) if mode in ("traced", "built") else step
    if mode == "built":
        run(fresh, [copies[i] for i in resumed if i < 3 or files == 1])
    for saved, into in [([variables, optimizer], [copies, fresh])] * (files == 1) or [
        (variables, copies),
        (optimizer, fresh),
    ]:
        ec.save(path, saved)
        ec.load(path, into=into)
    if mode == "copied":
        copies, fresh = copy.deepcopy([copies, fresh])
    if mode == "saved again":
        ec.save(path, fresh)
        ec.load(path, into=(fresh := ec.optimizers.Adam(0.1)))
    step(optimizer, [variables[i] for i in resumed])
    run(fresh, [copies[i] for i in resumed])
    np.testing.assert_allclose(listed(copies), listed(variables), rtol=1e-6)


def test_a_variable_that_changes_before_its_first_step_keeps_its_slots(path):
    def resume(optimizer, variables):
        variables[0].assign(variables[0] * 0.5)
        step(optimizer, variables)
        return listed(variables)

    variables, optimizer = [ec.Variable(3.0), ec.Variable(1.0)], ec.optimizers.SGD(0.01, 0.9)
    step(optimizer, variables)
    ec.save(path, {"model": variables, "optimizer": optimizer})
    ec.load(path, into={"model": (copies := [ec.Variable(0.0), ec.Variable(0.0)])})
    ec.load(path, into={"optimizer": (fresh := ec.optimizers.SGD(0.01, 0.9))})
    assert resume(fresh, copies) == resume(optimizer, variables)


def test_slots_of_variables_with_equal_values_come_with_a_warning(path):
    variables, optimizer = [ec.Variable(0.0, constraint=ec.nn.relu) for _ in range(2)], ec.optimizers.SGD(0.1, 0.9)
    optimizer.apply([1.0, 1.0], variables)
    ec.save(path, optimizer)
    ec.load(path, into=ec.optimizers.SGD(0.1, 0.9))  # The slots are equal too.
    optimizer.apply([1.0, 2.0], variables)
    ec.save(path, optimizer)
    with pytest.warns(RuntimeWarning, match="had equal values"):
        ec.load(path, into=ec.optimizers.SGD(0.1, 0.9))


def test_slots_go_by_order_to_variables_that_were_not_restored(path):
    optimizer, fresh = ec.optimizers.SGD(1.0, 0.5), ec.optimizers.SGD(1.0, 0.5)
    optimizer.apply([2.0, 4.0], [ec.Variable(0.0), ec.Variable(0.0)])
    ec.save(path, optimizer)
    ec.load(path, into=fresh)
    with pytest.raises(InvalidArgumentError, match="does not suit"):
        fresh.build([ec.Variable(9.0), ec.Variable([9.0])])
    fresh.apply([0.0, 0.0], variables := [ec.Variable(9.0), ec.Variable(9.0)])
    assert listed(variables) == [8, 7]


def test_a_variable_in_the_class_of_a_plain_object_is_saved(tmp_path):
    class Settings:
        rate = ec.Variable(1.0)

    model = ec.Module()
    model.settings = Settings()
    ec.save(tmp_path / "model", model)
    Settings.rate.assign(2.0)
    ec.load(tmp_path / "model", into=model)
    assert float(Settings.rate) == 1
