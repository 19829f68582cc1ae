import collections
import contextlib
import os
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import eagercy as ec
from eagercy.errors import DataLossError, InvalidArgumentError
from tests.ops.rows import NUMERIC, Draw

Pair = collections.namedtuple("Pair", ["left", "right"])


class Net(ec.Module):
    def __init__(self, width=3):
        self.layers = [{"w": ec.Variable(ec.ones([width])), "activation": ec.tanh}]
        self.scale = ec.Variable(1.0)

    def step(self, optimizer):
        with ec.GradientTape() as tape:
            loss = ec.reduce_sum(self.layers[0]["w"] * self.scale) ** 2
        optimizer.apply(tape.gradient(loss, self.variables), self.variables)


def listed(tree):
    return ec.nest.map_structure(lambda x: x.tolist() if hasattr(x, "tolist") else x, tree)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "état 1.safetensors"


@pytest.mark.parametrize("dtype", ["bool", *NUMERIC])
def test_every_dtype_and_layout(path, dtype):
    arrays = [Draw(shape).array(dtype, np.random.default_rng(0)).T for shape in [(), (0, 2), (3, 4)]]
    ec.save(path, arrays)
    for loaded, array in zip(ec.load(path), arrays, strict=True):
        assert_array_equal(loaded.numpy(), array, strict=True)


def test_structure_and_plain_values(path):
    one = ec.constant(1)
    tree = {"a/b": one, "a": {"b": one + 1}, 3: Pair([], (one,)), "__metadata__": one, "plain": [None, "é", 2**70, 0.1]}
    ec.save(path, tree)
    loaded = ec.load(path)
    assert listed(loaded) == listed(tree)
    assert (list(loaded), loaded[3].right[0].item()) == (list(tree), 1)
    assert safetensors.numpy.load_file(path)["3/1/0"] == 1


@pytest.mark.parametrize("built", [False, True])
def test_training_resumes_exactly(path, built):
    net, optimizer, twin, fresh = Net(), ec.optimizers.Adam(0.1), Net(), ec.optimizers.Adam(0.5)
    net.step(optimizer)
    ec.save(path, {"net": net, "optimizer": optimizer, "epoch": 7})
    if built:
        twin.step(fresh)
    assert ec.load(path, into={"net": twin, "optimizer": fresh})["epoch"] == 7
    net.step(optimizer)
    twin.step(fresh)
    assert listed(twin.variables + fresh.variables) == listed(net.variables + optimizer.variables)


def test_a_version_1_file():
    path = Path(__file__).with_name("version_1.safetensors")
    net, optimizer = Net(), ec.optimizers.SGD(momentum=0.5)
    loaded = ec.load(path, into={"net": net, "optimizer": optimizer})
    assert listed(net.variables) == ([0.25] * 3, -1.25)
    assert listed(optimizer.variables) == (1, 0.125, [-0.75] * 3, -2.25)
    assert listed(loaded["extras"]) == Pair([1 + 2j], ("text", None, 3))


def test_a_version_2_file():
    path = Path(__file__).with_name("version_2.safetensors")
    net, optimizer, generator = Net(), ec.optimizers.SGD(momentum=0.5), ec.random.Generator.from_seed(0)
    net.extra = types.SimpleNamespace(count=ec.Variable(0), generator=generator, tied=ec.Variable(0.0), owner=net)
    loaded = ec.load(path, into={"net": net, "optimizer": optimizer})
    assert listed([*net.variables, net.extra.count, net.extra.tied]) == [[0.25] * 3, -1.25, 7, -1.25]
    assert listed(generator.state) == listed(ec.random.Generator.from_seed(5).state)
    assert listed(loaded["extras"]) == Pair([1 + 2j], ("text", None, 3))
    assert loaded["net"]["extra"].keys() == {"count", "generator", "tied"}
    # The optimizer had met `scale` first. With no gradient, each variable moves by half of its velocity.
    optimizer.apply([ec.zeros([3]), 0.0], net.variables)
    assert listed(net.variables) == ([-0.125] * 3, -2.375)


def test_what_version_1_never_stored_is_left_with_a_warning():
    net = Net()
    net.extra, net.generator = types.SimpleNamespace(count=ec.Variable(3)), ec.random.Generator.from_seed(1)
    state = listed(net.generator.state)
    with pytest.warns(RuntimeWarning, match="'net/generator', 'net/extra/count'.*version 1") as caught:
        ec.load(Path(__file__).with_name("version_1.safetensors"), into={"net": net})
    assert caught[0].filename == __file__
    assert listed([net.scale, net.extra.count, net.generator.state]) == [-1.25, 3, state]
    net.more = ec.Variable(1.0)
    with pytest.raises(InvalidArgumentError, match="'net/more'"):
        ec.load(Path(__file__).with_name("version_1.safetensors"), into={"net": net})


def test_no_flipped_bit_changes_what_is_loaded(path):
    tree = {"w": ec.Variable([1.0, 2.0]), "counts": ec.constant([3], "int16"), "epoch": 7}
    ec.save(path, tree)
    content, expected = path.read_bytes(), listed(tree)
    for position in range(len(content)):
        for bit in {0, position % 8}:
            damaged = bytearray(content)
            damaged[position] ^= 1 << bit
            path.write_bytes(damaged)
            with contextlib.suppress(DataLossError, ec.errors.UnimplementedError):
                loaded = ec.load(path)
                assert (listed(loaded), loaded["counts"].dtype) == (expected, "int16")


def changed_net(change):
    net = Net()
    change(net)
    return net


@pytest.mark.parametrize(
    ("net", "pattern"),
    [
        (Net(4), r"'1/layers/0/w'.*\(3,\).*\(4,\)"),
        (changed_net(lambda net: setattr(net, "scale", ec.Variable(1))), "float32.*int32"),
        (changed_net(lambda net: setattr(net, "more", ec.Variable(1))), "'1/more'.*no tensor"),
        (changed_net(lambda net: delattr(net, "layers")), "'1/layers/0/w'.*no variable"),
        (ec.optimizers.Adam(), "no tensor"),
    ],
)
def test_a_mismatch_changes_nothing(path, net, pattern):
    ec.save(path, [ec.Variable(5.0), Net()])
    first = ec.Variable(0.0)
    with pytest.raises(InvalidArgumentError, match=pattern):
        ec.load(path, into=[first, net])
    assert first.item() == 0


def test_a_truncated_file(path):
    ec.save(path, Net())
    content = path.read_bytes()
    for length in (0, 5, 40, len(content) - 1):
        path.write_bytes(content[:length])
        with pytest.raises(DataLossError, match="truncated"):
            ec.load(path, into=Net())


def test_bad_metadata(path):
    safetensors.numpy.save_file({}, path, {"eagercy_format": "3"})
    with pytest.raises(ec.errors.UnimplementedError, match="version 3"):
        ec.load(path)
    safetensors.numpy.save_file({}, path, {"eagercy_format": "1", "eagercy_tree": '{"tensor": "gone"}'})
    with pytest.raises(DataLossError, match="gone"):
        ec.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    ec.save(path, 1)
    for tree, pattern in [({"a": [ec.constant("x")]}, "'a/0'.*string"), ({"f": print}, "'f'"), ({(1, 2): 1}, "key")]:
        with pytest.raises(TypeError, match=pattern):
            ec.save(path, tree)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space.*état"):
        ec.save(path, 2)
    assert (ec.load(path), list(path.parent.iterdir())) == (1, [path])


def test_a_file_from_another_tool(path):
    arrays = {"layers.0.w": np.arange(3, dtype="f"), "scale": np.array(9, "f")}
    safetensors.numpy.save_file(arrays, path, {"format": "pt"})
    net = Net()
    assert listed(ec.load(path, into=net)) == listed(arrays)
    assert listed(net.variables) == ([0, 1, 2], 9)


def test_a_missing_library_names_its_extra(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ImportError, match=r"\[checkpoint\]"):
        ec.load(path)
