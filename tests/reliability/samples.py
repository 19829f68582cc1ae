"""One object of each kind that can be pickled. The first release pickled these to `version_1_samples.pickle`."""

import eagercy as ec
from eagercy import array_api as xp


def _raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        return error
    raise AssertionError("Nothing was raised")


def samples():
    x, matrix = ec.constant([2.0, 1.0, 2.0]), ec.constant([[2.0, 1.0], [1.0, 3.0]])
    module = ec.Module("holder")
    module.weight = ec.Variable(x)
    with ec.profile() as profile:
        ec.sin(x)
    device = ec.runtime.CustomDevice()
    assert device.name
    return [
        *(x, ec.Variable(x), ec.IndexedSlices(x, ec.constant([0, 1, 2]), ec.constant([4])), module),
        *(ec.float32, ec.TensorShape([2, None]), ec.TensorShape(None), ec.TensorSpec([None], ec.int8, "spec")),
        *(ec.UnconnectedGradients.ZERO, ec.random.Generator.from_seed(1), ec.device("CPU:0"), device),
        *(ec.optimizers.SGD(momentum=0.5), ec.optimizers.Adam(), ec.runtime.context(), profile, profile.stats["Sin"]),
        *(ec.math.top_k(x), ec.unique(x), ec.unique_with_counts(x), ec.linalg.qr(matrix), ec.linalg.slogdet(matrix)),
        *(xp.unique_all(x), xp.unique_counts(x), xp.unique_inverse(x), xp.finfo(xp.float32), xp.iinfo(xp.int8)),
        *(xp.linalg.eigh(matrix), xp.linalg.qr(matrix), xp.linalg.slogdet(matrix), xp.linalg.svd(matrix)),
        *(xp.__array_namespace_info__(), ec.config.list_logical_devices("CPU")[0]),
        ec.monitoring.ExponentialBuckets(1, 2, 3),
        ec.monitoring.Histogram(0.0, 1.0, 2, 1.0, 1.0, [1.0], [2]),
        ec.errors.NotFoundError("missing"),
        _raised(ec.add, x, ec.constant(1)),
        _raised(ec.reduce_sum, x, 5),
        _raised(len, ec.TensorShape(None)),
        _raised(ec.check_gradients, lambda x: ec.numpy_func(abs, [x], ec.float32), [x]),
    ]
