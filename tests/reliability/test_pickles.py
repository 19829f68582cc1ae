"""New pickles use public names, and those of the first release still load. Never write the version 1 files again."""

import inspect
import operator
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import eagercy as ec
from tests.reliability.samples import samples
from tests.reliability.surface import public_modules
from tests.scripts import run_script

HERE = Path(__file__).parent


def private_modules_in(data):
    strings = (argument for _, argument, _ in pickletools.genops(data) if isinstance(argument, str))
    return [text for text in strings if text.startswith("eagercy.") and "._" in text.split()[0]]


def public_callables():
    for module in public_modules():
        for name in () if module is ec.raw_ops else module.__all__:
            value = getattr(module, name)
            if callable(value):
                yield value
            if inspect.isclass(value):
                members = (getattr(value, member, None) for member in dir(value) if not member.startswith("_"))
                yield from (member for member in members if inspect.isroutine(member) and not inspect.ismethod(member))


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_functions_and_classes_pickle_by_public_names(protocol):
    ours = [value for value in public_callables() if str(getattr(value, "__module__", "")).startswith("eagercy")]
    assert len(ours) > 700
    for value in ours:
        data = pickle.dumps(value, protocol)
        assert private_modules_in(data) == []
        assert pickle.loads(data) is value


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_objects_pickle_by_public_names(protocol):
    for value in samples():
        data = pickle.dumps(value, protocol)
        assert private_modules_in(data) == []
        assert type(pickle.loads(data)) is type(value)


def test_a_new_process_loads_old_and_new_pickles(tmp_path):
    (tmp_path / "new.pickle").write_bytes(pickle.dumps(samples()))
    script = tmp_path / "load.py"
    script.write_text("import pickle, sys\nwith open(sys.argv[1], 'rb') as file:\n    print(len(pickle.load(file)))\n")
    for path in (tmp_path / "new.pickle", HERE / "version_1_samples.pickle"):
        assert int(run_script(script, tmp_path, str(path))) == len(samples())


def test_every_function_and_class_of_the_first_release_loads():
    # Each line has a private module, and then for each of its members `public.name` or `public.name=private_name`.
    # If one of these moves, add its old module to `eagercy/_old_modules.py`, or if that stays, import it there.
    wrong = []
    for module, *members in map(str.split, (HERE / "version_1_names.txt").read_text().splitlines()):
        for member in members:
            public, private = member.split("=") if "=" in member else (member, member.rpartition(".")[2])
            try:
                loaded = pickle.loads(b"\x80\x04" + f"ceagercy.{module}\n{private}\n.".encode())
            except (ImportError, AttributeError):
                loaded = None
            if loaded is not operator.attrgetter(public)(ec):
                wrong.append(f"{module}.{private}")
    assert wrong == []


def test_only_released_modules_are_made_up():
    for name in ("eagercy._runtime.nothing", "eagercy._ext.nothing", "eagercy._shap"):
        with pytest.raises(ModuleNotFoundError):
            __import__(name)


def test_every_kind_of_object_of_the_first_release_loads():
    saved = pickle.loads((HERE / "version_1_samples.pickle").read_bytes())
    for old, new in zip(saved, samples(), strict=False):
        assert type(old) is type(new)
        if hasattr(new, "_fields") and isinstance(new[0], ec.Tensor):
            for old_field, new_field in zip(old, new, strict=True):
                np.testing.assert_allclose(abs(old_field.numpy()), abs(new_field.numpy()), rtol=1e-5)


def test_the_values_in_a_pickle_of_the_first_release():
    # It names private fields, which must therefore keep their names.
    saved = pickle.loads((HERE / "version_1.pickle").read_bytes())
    assert len(saved["tensors"]) == 14
    for name, tensor in saved["tensors"].items():
        assert tensor.dtype.name == name
        assert_array_equal(tensor.numpy(), np.arange(6).reshape(2, 3).astype(name), strict=True)
    assert saved["strings"].numpy().tolist() == [b"a\0", b""]
    variable = saved["variable"]
    assert (variable.name, variable.trainable, variable.dtype) == ("v:0", False, ec.float32)
    assert (variable.read_value().dtype, variable.numpy().tolist()) == (ec.float16, [1, 2])
    assert saved["slices"].numpy().tolist() == [[0], [0], [5]]
    assert saved["types"] == [ec.int8, ec.TensorShape([2, None]), ec.TensorSpec([None], ec.float64)]
    assert_array_equal(saved["generator"].normal([3]), saved["next_normals"])
    optimizer, weight = saved["training"]
    optimizer.apply_gradients([(ec.constant([-3.0, 1.0]), weight)])
    np.testing.assert_allclose(weight.numpy(), saved["next_weight"], rtol=1e-6)
