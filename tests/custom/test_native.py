"""Compiled code as kernels. The Cython module, the C library and Numba's functions are really built."""

import ctypes
import ctypes.util
import gc
import importlib.util
import pickle
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import cffi
import cloudpickle
import numba
import numpy as np
import pytest
import scipy.special.cython_special
from numpy.testing import assert_allclose, assert_array_equal
from scipy import LowLevelCallable

import eagercy as ec
from tests.custom.derivatives import f64
from tests.scripts import ROOT

X = f64([0.5, 1.0, 8.0])
LIBM = ctypes.util.find_library("m")
double, integer = ctypes.c_double, ctypes.c_int


def manual_block(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs" / "custom-ops.md").read_text("utf-8"), re.DOTALL)[1]


def build_library(source):
    target = source.with_suffix(".so")
    compiler = [*shlex.split(sysconfig.get_config_var("LDSHARED")), "-O0", "-fPIC"]
    subprocess.run([*compiler, f"-I{sysconfig.get_path('include')}", source, "-o", target, "-lm"], check=True)
    return target


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    source = tmp_path_factory.mktemp("cython") / "kernels.c"
    _, cell = manual_block("cython").split("\n", 1)
    source.with_suffix(".pyx").write_text(Path(__file__).with_name("kernels.pyx").read_text() + cell)
    subprocess.run([sys.executable, "-m", "cython", source.with_suffix(".pyx")], check=True)
    spec = importlib.util.spec_from_file_location("kernels", build_library(source))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def from_libm(name, result, *parameters):
    function = getattr(ctypes.CDLL(LIBM), name)
    function.restype, function.argtypes = result, parameters
    return function


def from_cffi(declaration, name, library=LIBM):
    ffi = cffi.FFI()
    ffi.cdef(declaration)
    return getattr(ffi.dlopen(library), name)


def compiles(function, *inputs):
    fast = ec.function(function, jit_compile=True)
    assert_allclose(fast(*inputs), function(*inputs), rtol=1e-12)
    return fast.get_concrete_function(*inputs).fallbacks() == []


CUBE_ROOTS = {
    "ctypes": lambda: from_libm("cbrt", double, double),
    "cffi": lambda: from_cffi("double cbrt(double);", "cbrt"),
    "numba": lambda: numba.cfunc("float64(float64)")(lambda x: x ** (1 / 3)),
    "scipy": lambda: LowLevelCallable(from_libm("cbrt", double, double)),
    "cpdef": lambda: LowLevelCallable.from_cython(scipy.special.cython_special, "cbrt"),
    "capsule": lambda: scipy.special.cython_special.__pyx_capi__["cbrt"],
}


@pytest.mark.parametrize("make", CUBE_ROOTS.values(), ids=CUBE_ROOTS)
def test_a_scalar_function_under_every_transform(make):
    op = ec.custom_op(make(), name="root")
    gc.collect()
    op.defgrad(lambda g, out, x: g / (3 * out * out))
    for x in (X, ec.cast(X, ec.float32), X[:0], ec.tile(X, [400])):
        assert op(x).dtype == x.dtype
        assert_allclose(op(x), np.cbrt(x.numpy()), rtol=1e-6)
    ec.check_gradients(op, [X], order=2)
    assert compiles(ec.vmap(ec.grad(lambda x: ec.foldl(lambda y, step: op(y + step), X, x))), X)


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_a_scalar_function_is_found_again_by_a_pickle(name):
    op = pickle.loads(cloudpickle.dumps(ec.custom_op(CUBE_ROOTS[name](), name="root").numeric_grad()))
    assert_allclose(ec.grad(op)(f64(8)), 1 / 12)


def test_a_function_that_no_library_exports_is_not_pickled():
    with pytest.raises(pickle.PicklingError, match="No library exports"):
        pickle.dumps(ec.custom_op(ctypes.CFUNCTYPE(double, double)(abs), name="callback"))


def test_arguments_are_converted_to_the_declared_types(kernels):
    ldexp = ec.custom_op(from_libm("ldexp", double, double, integer))
    assert ldexp(X, 2).tolist() == [2, 4, 32]
    assert ldexp(ec.constant([[1], [3]]), np.arange(2)).tolist() == [[1, 2], [3, 6]]
    assert compiles(lambda x, n: ldexp(x, n), X, ec.constant(2, ec.int64))
    for call in (ldexp, ec.function(ldexp, jit_compile=True)):
        with pytest.raises(ValueError, match=r"Input 1 .* does not fit the kernel's int32 .*\[Op:ldexp\]"):
            call(X, np.int64(2**32 + 1))
    for operands in ((X, X), (ec.constant(1j), 1), ("text", 1)):
        with pytest.raises(TypeError, match=r"but the kernel takes .*\[Op:ldexp\]"):
            ldexp(*operands)
    assert_array_equal(
        ec.custom_op(from_libm("sqrtf", ctypes.c_float, ctypes.c_float))(X), np.sqrt(X.numpy(), dtype="f")
    )
    exponents = ec.custom_op(from_libm("ilogb", integer, double))(X)
    assert (exponents.tolist(), exponents.dtype) == ([-1, 0, 3], ec.int32)
    mixed = ec.custom_op(LowLevelCallable.from_cython(kernels, "mixed"))
    assert mixed(-1, f64(2), 40000, 4.0, -5).numpy() == -1 + 20 + 4000000 + 4000 - 50000
    assert compiles(lambda x: mixed(-1, x, 40000, 4.0, -5), X)


def test_more_arguments_than_registers(kernels):
    many = ec.custom_op(LowLevelCallable.from_cython(kernels, "many"))
    assert many(X, *[1.0] * 7, f64([[0], [1]])).tolist() == [[7.5, 8, 15], [6.5, 7, 14]]
    assert compiles(lambda x: many(*[x] * 9), X)


def test_the_notebook_cell_of_the_manual(kernels, monkeypatch):
    monkeypatch.setitem(sys.modules, "kernels", kernels)
    names = {"ec": ec, "x": X, "rule": lambda g, out, x: g * out * (1 - out)}
    exec(manual_block("py"), names)
    assert_allclose(names["logistic"](X), ec.sigmoid(X))


def test_user_data(kernels):
    factor = double(3)
    data = ctypes.cast(ctypes.pointer(factor), ctypes.c_void_p)
    assert ec.custom_op(LowLevelCallable.from_cython(kernels, "scaled", data))(X).tolist() == [1.5, 3, 24]
    with pytest.raises(TypeError, match="needs a LowLevelCallable with user_data"):
        ec.custom_op(LowLevelCallable.from_cython(kernels, "scaled"))


def test_an_exception_from_cython(kernels):
    root = ec.custom_op(LowLevelCallable.from_cython(kernels, "checked_root"), name="root")
    for call in (root, ec.function(root, jit_compile=True)):
        for x in (-X, ec.tile(X - 1, [400])):
            with pytest.raises(ValueError, match="negative number"):
                call(x)
        assert_allclose(call(X), np.sqrt(X))


def test_only_a_function_that_may_need_the_gil_keeps_it(kernels):
    capsule = kernels.__pyx_capi__["holds_gil"]
    read = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    address, many = read(capsule, b"int (double)"), ec.zeros([1000], ec.float64)
    for function, holds in [
        (capsule, 1),
        (ctypes.PYFUNCTYPE(integer, double)(address), 1),
        (ctypes.CFUNCTYPE(integer, double)(address), 0),
    ]:
        op = ec.custom_op(function, name="holds_gil")
        looped = ec.function(lambda x, op=op: ec.map_fn(op, x), jit_compile=True)
        assert set(op(many).tolist()) == set(looped(many).tolist()) == {holds}


def test_the_op_keeps_its_library_loaded(tmp_path):
    (tmp_path / "triple.c").write_text("double triple(double x) { return 3 * x; }")
    ffi = cffi.FFI()
    ffi.cdef("double triple(double);")
    library = ffi.dlopen(str(build_library(tmp_path / "triple.c")))
    op = ec.custom_op(library.triple, name="triple")
    ffi.dlclose(library)
    assert op(X).tolist() == [1.5, 3, 24]


def test_prototypes_that_do_not_fit_are_refused():
    loop = {"signature": "(n)->(n)", "types": "d->d"}
    for function, options, pattern in [
        (ctypes.CDLL(LIBM).cbrt, {}, "set its argtypes"),
        (from_libm("frexp", double, double, ctypes.POINTER(integer)), {}, r"has int \*"),
        (from_libm("cbrtl", ctypes.c_longdouble, ctypes.c_longdouble), {}, "has c_longdouble"),
        (from_libm("cbrt", None, double), {}, "has void"),
        (from_libm("fegetround", integer), {}, "takes no number"),
        (from_cffi("double fmax(double, ...);", "fmax"), {}, r"has \.\.\."),
        (cffi.FFI().new("double *"), {}, "must be a function"),
        (ctypes.CFUNCTYPE(double, double)(), {}, "NULL"),
        (from_libm("cbrt", double, double), loop, r"must be void \(char"),
        (12345, loop, "bare address"),
        (np.sin, loop, "pointer to a loop"),
    ]:
        with pytest.raises((TypeError, ValueError), match=pattern):
            ec.custom_op(function, name="unfit", **options)


@pytest.mark.parametrize(
    ("signature", "types"),
    [
        ("(n),()->(n)", None),
        ("(n),()->(n)", "dO->d"),
        ("(n)->(n)", "dd->d"),
        ("(n),()->(m)", "dd->d"),
        ("n->n", "d->d"),
    ],
)
def test_a_loop_needs_a_signature_that_settles_its_outputs(kernels, signature, types):
    with pytest.raises(ValueError, match="types|signature"):
        ec.custom_op(kernels.__pyx_capi__["decayed_sums"], signature=signature, types=types)


def test_a_ctypes_function_of_arrays_is_still_a_numpy_callable():
    length = ctypes.CDLL(ctypes.util.find_library("c")).strlen
    length.argtypes = [np.ctypeslib.ndpointer(np.uint8)]
    assert ec.custom_op(length, numpy=True)(np.array([7, 7, 0], np.uint8)).numpy() == 2


def test_an_elementwise_loop(kernels):
    op = ec.custom_op(kernels.__pyx_capi__["differences"], types="dd->d", name="differences")
    assert op(X, ec.constant([[1.0], [2.0]])).tolist() == [[-0.5, 0, 7], [-1.5, -1, 6]]
    assert compiles(ec.vmap(lambda x: op(X, x)), X)


@pytest.fixture(scope="module", params=["numba", "pointer"])
def decayed(request, kernels):
    if request.param == "pointer":
        loop = LowLevelCallable.from_cython(kernels, "decayed_sums")
        op = ec.custom_op(loop, signature="(n),()->(n)", types="dd->d", name="decayed")
    else:

        @ec.custom_op
        @numba.guvectorize(["void(float64[:], float64, float64[:])"], "(n),()->(n)")
        def op(x, rate, out):
            if rate < 0:
                raise ValueError("A negative rate")
            total = 0.0
            for i in range(len(x)):
                total = out[i] = rate * total + x[i]

    @op.defgrad
    def _(g, out, x, rate):
        later = op(g[..., ::-1], rate)[..., ::-1]
        return later, ec.reduce_sum(later[..., 1:] * out[..., :-1], -1)

    return op


def test_a_generalized_ufunc_broadcasts_and_batches(decayed):
    rates, rows = f64([0.5, 1.0]), ec.stack([X, 2 * X])
    expected = np.array([[0.5, 1.25, 8.625], [0.5, 1.5, 9.5]])
    assert_array_equal(decayed(X, rates), expected)
    ec.check_gradients(decayed, [X, rates], order=2)
    ec.check_gradients(ec.vmap(decayed, (0, None)), [rows, rates])
    nested, ops = ec.vmap(ec.vmap(decayed, (None, 0)), (0, None)), []
    assert_array_equal(nested(rows, rates), [expected, 2 * expected])
    assert ec.function(nested).get_concrete_function(rows, rates).structured_outputs.shape == (2, 2, 3)
    ec.debugging.add_op_callback(note := lambda name, inputs, *_: ops.append(name))
    decayed(X, rates)
    ec.debugging.remove_op_callback(note)
    assert ops == [decayed.definition.name]


def test_a_generalized_ufunc_compiles(decayed):
    assert compiles(ec.vmap(lambda rate: decayed(X, rate)), f64([0.1, 0.5]))
    assert compiles(ec.grad(lambda x: ec.reduce_sum(ec.foldl(lambda y, rate: decayed(y, rate) + y, X, x))), X)
    assert compiles(lambda x: decayed(x[:, None], x[0]) + x[:, None], ec.reshape(ec.range(600.0), [2, 300]) / 600)


def test_a_loop_that_writes_to_its_input_changes_no_tensor():
    @ec.custom_op
    @numba.guvectorize(["void(float64[:], float64[:])"], "(n)->()")
    def careless(x, out):
        out[0], x[0] = x[0], 0

    x = f64(np.arange(1, 101))
    assert compiles(lambda x: careless(x) * x, x)
    assert x[0] == 1


def test_errors_of_a_generalized_ufunc(decayed):
    for call in (decayed, ec.function(decayed), ec.function(decayed, jit_compile=True)):
        with pytest.raises(ValueError, match=r"\(n\),\(\)->\(n\)"):
            call(f64(1), f64(1))
        if decayed.definition.name == "op":
            with pytest.raises(ValueError, match="negative rate"):
                call(X, f64(-1))


def test_typed_functions_take_the_arrays():
    typed = numba.njit("float64(float64[:])")(lambda x: x[0] + x[1] + x[2])
    for total in (typed, lambda x: sum((double * 3).from_buffer(x))):
        assert ec.custom_op(total, numpy=True, name="total")(X).numpy() == 9.5
        assert ec.numpy_func(total, [X], ec.float64).numpy() == 9.5


def test_the_float_t_of_cythons_numpy_is_a_double():
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    name = b"__pyx_t_5numpy_float_t (__pyx_t_5numpy_float_t)"
    capsule = new(("PyCapsule_New", ctypes.pythonapi))(ctypes.CDLL(LIBM).cbrt, name, None)
    assert_allclose(ec.custom_op(capsule, name="root")(X), np.cbrt(X.numpy()), rtol=1e-14)
