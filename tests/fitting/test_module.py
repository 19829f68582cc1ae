import collections
import copy
import dataclasses

import pytest

import eagercy as ec


class DenseLayer(ec.Module):
    def __init__(self, parent=None):
        self.w, self.count, self.parent = ec.Variable(1.0, name="w"), ec.Variable(0, False, "count"), parent


def test_slots_and_any_attribute_name():
    class Cell(ec.Module):
        __slots__ = ("unset", "w")

    cell = Cell()
    cell.w, cell._state = ec.Variable(1.0, name="w"), ec.Variable(2.0, name="state")
    assert [v.name for v in cell.variables] == ["state:0", "w:0"]


def test_variables_are_found_once_through_structures_and_cycles():
    model = ec.Module("net")
    model.layers = [DenseLayer(model), {"inner": DenseLayer()}]
    model.layers.append(model.layers)
    model.own = model.tied = ec.Variable(2.0, name="own")
    assert [v.name for v in model.variables] == ["own:0", "count:0", "w:0", "count:0", "w:0"]
    assert (len(model.trainable_variables), len(model.non_trainable_variables)) == (3, 2)
    assert [model.name, *(m.name for m in model.submodules)] == ["net", "dense_layer", "dense_layer"]


@pytest.mark.parametrize(
    ("hold", "get"),
    [
        (lambda f: collections.OrderedDict(f=f), lambda holder: holder["f"]),
        (lambda f: collections.namedtuple("Pair", "f other")(f, 1), lambda holder: holder.f),
        (lambda f: collections.deque([(f,)]), lambda holder: holder[0][0]),
        (lambda f: dataclasses.make_dataclass("Part", ["f"], frozen=True, slots=True)(f), lambda holder: holder.f),
    ],
)
def test_a_copy_uses_its_own_variables_in_any_holder(hold, get):
    layer = DenseLayer()
    layer.holder = hold(ec.grad(lambda x: layer.w * x))
    twin = copy.deepcopy(layer)
    twin.w.assign(5.0)
    assert (get(layer.holder)(1.0).item(), get(twin.holder)(1.0).item()) == (1, 5)


def test_a_copied_generator_keeps_its_attributes():
    generator = ec.random.Generator.from_seed(1)
    generator.label = "noise"
    twin = copy.deepcopy(generator)
    assert (twin.label, twin.normal([2]).tolist()) == ("noise", generator.normal([2]).tolist())
