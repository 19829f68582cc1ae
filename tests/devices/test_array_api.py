import subprocess
import sys
import textwrap

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose

import eagercy as ec

DEVICES = {"strict": ec.runtime.ArrayApiDevice(array_api_strict), "numpy": ec.runtime.ArrayApiDevice(np)}


@pytest.fixture(params=[*DEVICES, "cuda"])
def name(request):
    if request.param in DEVICES:
        return DEVICES[request.param].name
    if not (gpus := ec.config.list_logical_devices("GPU")):
        pytest.skip("needs CuPy and a CUDA device")
    return gpus[0].name


def train():
    rng = np.random.default_rng(0)
    x, labels = ec.constant(rng.normal(size=(8, 3))), ec.constant(np.eye(2)[rng.integers(0, 2, 8)])
    w, b = ec.Variable(rng.normal(size=(3, 2))), ec.Variable(np.zeros(2))
    for _ in range(3):
        with ec.GradientTape() as tape:
            loss = -ec.reduce_mean(labels * ec.nn.log_softmax(ec.nn.relu(ec.tanh(x) @ w) + b))
        for variable, gradient in zip([w, b], tape.gradient(loss, [w, b]), strict=True):
            variable.assign_sub(0.5 * gradient)
    return w, b, loss


def test_training_needs_no_fallback(name, strict):
    with ec.device(name):
        results = train()
    for got, wanted in zip(results, train(), strict=True):
        assert (got.device, got.backing_device) == (name, name)
        assert_allclose(got.numpy(), wanted.numpy(), rtol=1e-12)


def test_strings_and_shapes_stay_on_the_host(name, strict):
    with ec.device(name):
        sizes, text = ec.shape(ec.ones([2, 3])) * 2, ec.stack([ec.constant("a"), "b"])
        large = ec.ones([1000], ec.int32)
    assert [(x.device, x.backing_device[-5:]) for x in (sizes, text)] == [(name, "CPU:0")] * 2
    assert (sizes.tolist(), text.tolist(), large.backing_device) == ([4, 6], [b"a", b"b"], name)


def test_a_missing_op_or_dtype_runs_on_the_host(name):
    with ec.device(name):
        results = [ec.math.lgamma(ec.constant(3.0)), ec.constant(1.0, ec.float16) * 2]
    assert [(y.device_type, round(float(y), 3)) for y in results] == [("CPU", 0.693), ("CPU", 2.0)]


def test_strict_placement_refuses_a_missing_op_and_still_explains_bad_shapes(name, strict):
    with ec.device(name):
        with pytest.raises(ec.errors.UnimplementedError, match="Lgamma"):
            ec.math.lgamma(3.0)
        with pytest.raises(ec.errors.InvalidArgumentError, match="broadcast"):
            ec.ones([2]) + ec.ones([3])


def test_a_variable_stays_through_an_update_that_the_host_makes(name):
    with ec.device(name):
        v = ec.Variable([1.0, 2.0])
    v.scatter_add(ec.IndexedSlices(ec.constant([5.0]), ec.constant([1])))
    assert (v.device, v.tolist()) == (name, [1.0, 7.0])


def test_a_device_of_the_library_can_be_chosen():
    where = array_api_strict.Device("device1")
    device = ec.runtime.ArrayApiDevice(array_api_strict, where)
    assert device.unwrap(ec.constant([1.0]).to_device(device) + 1.0).device == where


def test_only_a_namespace_will_do():
    with pytest.raises(TypeError, match="Array API namespace"):
        ec.runtime.ArrayApiDevice("numpy")


def test_cards_are_found_through_cupy():
    """NumPy stands in for CuPy, so this checks our side of the calls and nothing of CUDA."""
    script = """
        import contextlib, sys, types, numpy, eagercy as ec
        cupy, used = types.ModuleType("cupy"), set()
        cupy.__getattr__, cupy.asnumpy = lambda name: getattr(numpy, name), numpy.asarray
        cupy.cuda = types.SimpleNamespace(
            runtime=types.SimpleNamespace(getDeviceCount=lambda: 2),
            Device=lambda number: used.add(number) or contextlib.nullcontext(),
        )
        sys.modules["cupy"] = cupy
        with ec.device("GPU:1"):
            y = ec.exp(ec.constant([0.0])) > 0.5
        print(len(ec.config.list_logical_devices("GPU")), y.backing_device[-5:], y.tolist(), used)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == ("2 GPU:1 [True] {1}\n", "")


@pytest.mark.parametrize(
    "contract", [lambda a, b: ec.tensordot(a, b, [[1], [1]]), lambda a, b: ec.einsum("ijk,lj->lk", a, b)]
)
def test_a_contraction_that_first_ran_on_a_device_does_not_stay_there(contract):
    a, b = ec.ones([2, 13, 3]), ec.ones([7, 13])
    with ec.device(DEVICES["strict"]):
        assert contract(a, b).device == DEVICES["strict"].name
    assert contract(a, b).device == a.device


@pytest.mark.parametrize("value", [np.int64(2**40), np.uint64(2**40), np.float64(0.1), np.complex128(0.1j)], ids=repr)
def test_a_dtype_that_the_library_narrows_stays_on_the_host(value):
    class Narrowing:
        def __getattr__(self, name):
            return getattr(np, name)

        def asarray(self, x, dtype=None):
            x = np.asarray(x, dtype)
            return x.astype(f"{x.dtype.kind}{x.itemsize // 2}") if x.dtype == value.dtype else x

    with ec.device(device := ec.runtime.ArrayApiDevice(Narrowing())):
        variable = ec.Variable(np.full(80, value))
        variable.assign_add(ec.constant(np.full(80, value)) * 1)
        assert (variable.tolist()[0], ec.ones([3]).backing_device) == (2 * value, device.name)


def test_masks_ranges_and_tails_hold_on_a_device(name):
    with ec.device(name):
        rows = ec.constant([[1.0, 2.0], [np.nan, 1.0]])
        masked = ec.grad(lambda w: ec.reduce_sum(ec.where([True, False], rows @ w, 0.0)))(ec.ones([2]))
        length = ec.norm(ec.constant([3e30, 4e30]))
        loss, slope = ec.value_and_grad(lambda x: -ec.nn.log_softmax(x)[0])(ec.constant([30.0, 0.0]))
    assert_allclose([*masked.numpy(), length.numpy()], [1, 2, 5e30], rtol=1e-6)
    assert_allclose([loss.numpy(), *slope.numpy()], np.exp(-30) * np.array([1, -1, 1]), rtol=1e-5)
