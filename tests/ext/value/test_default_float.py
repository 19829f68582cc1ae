import os
import subprocess
import sys

import numpy as np
import pytest

import eagercy as ec

xp = ec.array_api
MAKERS = [
    lambda: ec.constant(0.1),
    lambda: ec.constant([[1, 0.1]]),
    lambda: ec.constant([]),
    lambda: ec.constant(1, float),
    lambda: ec.convert_to_tensor(0.1),
    lambda: ec.Variable(0.1),
    lambda: ec.exp(1),
    lambda: ec.zeros([2]),
    lambda: ec.ones([2]),
    lambda: ec.fill([2], 0.1),
    lambda: ec.eye(2),
    lambda: ec.one_hot([1], 2),
    lambda: ec.range(0, 1, 0.5),
    lambda: ec.linspace(0.0, 1.0, 3),
    lambda: ec.random.normal([2]),
    lambda: ec.random.uniform([2]),
    lambda: ec.random.truncated_normal([2]),
    lambda: ec.random.Generator.from_seed(1).normal([2]),
    lambda: ec.TensorSpec([2]),
    lambda: ec.grad(ec.sin)(0.1),
    lambda: ec.function(lambda x: x)(0.1),
    lambda: ec.py_func(lambda x: x, [0.1]),
    lambda: xp.asarray(0.1),
    lambda: xp.zeros(2),
    lambda: xp.linspace(0, 1, 3),
    lambda: xp.real(xp.asarray(1j)),
]


@pytest.fixture
def double():
    ec.config.set_default_float(ec.float64)
    yield
    ec.config.set_default_float(ec.float32)


@pytest.mark.parametrize("make", MAKERS)
def test_the_default_applies_everywhere(make, request):
    assert make().dtype == ec.config.get_default_float() == ec.float32
    request.getfixturevalue("double")
    assert make().dtype == ec.config.get_default_float() == ec.float64


@pytest.mark.usefixtures("double")
def test_an_explicit_float32_stays_one():
    assert ec.constant([0.1]).tolist() == [0.1]
    for x in (ec.zeros([2], "float32"), ec.constant(np.float32(1)) * 0.1, ec.grad(ec.sqrt)(np.float32(2))):
        assert x.dtype == ec.float32


def test_only_float32_and_float64_will_do():
    with pytest.raises(ValueError, match="float32 or float64, not float16"):
        ec.config.set_default_float("float16")


@pytest.mark.parametrize(("setting", "shown"), [("float64", "'float64'"), ("f8", "EAGERCY_DEFAULT_FLOAT must be")])
def test_the_environment_sets_it(setting, shown):
    command = [sys.executable, "-c", "import eagercy; print(eagercy.constant(0.1).dtype)"]
    environment = os.environ | {"EAGERCY_DEFAULT_FLOAT": setting}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert shown in result.stdout + result.stderr
