import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import eagercy as ec
from eagercy.random import Generator


@pytest.fixture(autouse=True)
def seeded():
    ec.random.set_seed(0)
    yield
    ec.random.set_seed(None)


def draws(source=ec.random, **options):
    return source.normal([4], **options).numpy().tolist()


def test_a_seed_restarts_the_stream():
    first = [draws(), draws()]
    ec.random.set_seed(0)
    assert [draws(), draws()] == first
    assert first[0] != first[1]
    for other in (1, -1, None):
        ec.random.set_seed(other)
        assert draws() != first[0]


def test_an_op_seed_has_its_own_stream():
    first = [draws(seed=3), draws(seed=3)]
    ec.random.set_seed(0)
    assert draws() not in first
    assert draws(seed=4) not in first
    assert [draws(seed=3), draws(seed=np.int64(3))] == first
    assert first[0] != first[1]
    ec.random.set_seed(1)
    assert draws(seed=3) not in first


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda n: ec.random.normal(n, 1, 2), stats.norm(1, 2)),
        (lambda n: ec.random.truncated_normal(n, 1, 2), stats.truncnorm(-2, 2, 1, 2)),
        (lambda n: ec.random.uniform(n, -1, 3), stats.uniform(-1, 4)),
    ],
)
def test_distributions(draw, distribution):
    assert stats.kstest(draw([70_000]).numpy(), distribution.cdf).pvalue > 0.01


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_uniform_stays_below_one(dtype):
    assert 0.99 < float(ec.reduce_max(ec.random.uniform([50_000], dtype=dtype))) < 1


def test_categorical_never_draws_a_masked_class():
    classes = ec.random.categorical([[-np.inf, 0, -np.inf, np.log(3), -np.inf]], 20_000, ec.int32).numpy()
    assert classes.dtype == np.int32
    assert set(classes[0]) == {1, 3}
    assert_allclose((classes == 3).mean(), 0.75, atol=0.01)


def test_dropout_keeps_the_mean_and_drops_infinities():
    x = ec.Variable(ec.ones([20_000]))
    with ec.GradientTape() as tape:
        y = ec.nn.dropout(x, ec.constant(0.75))
    assert set(y.numpy()) == {0, 4}
    assert_allclose(y.numpy().mean(), 1, atol=0.05)
    assert (tape.gradient(y, x).numpy() == y.numpy()).all()
    assert set(ec.nn.dropout(x * np.inf, 0.5).numpy()) == {0, np.inf}


def test_threads_share_out_one_stream():
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(lambda _: ec.random.uniform([500], dtype="float64").numpy(), range(64)))
    ec.random.set_seed(0)
    assert sorted(np.concatenate(parts)) == sorted(ec.random.uniform([64 * 500], dtype="float64").numpy())


def test_a_generator_is_saved_with_its_position():
    generator = Generator.from_seed([1, 2])
    generator.uniform([1])
    state = generator.state
    twins = [
        Generator(generator),
        Generator.from_state(state),
        copy.copy(generator),
        pickle.loads(pickle.dumps(generator)),
    ]
    ec.random.set_seed(9)
    expected = draws(generator)
    assert [draws(twin) for twin in twins] == [expected] * 4
    generator.reset(state)
    assert draws(generator) == expected
    generator.reset_from_seed(7)
    assert draws(generator) == draws(Generator.from_seed(7))


def test_split_and_unseeded_generators_differ():
    sources = [*Generator.from_seed(1).split(2), Generator.from_seed(1)]
    sources += [Generator.from_non_deterministic_state() for _ in range(2)]
    assert len({tuple(draws(source)) for source in sources}) == 5


def test_bad_seeds_and_states():
    with pytest.raises(TypeError, match="seed must be"):
        Generator.from_seed(0.5)
    with pytest.raises(ValueError, match="not a Generator's state"):
        Generator.from_state([1, 2, 3])
    with pytest.raises(ValueError, match="copy_from or state"):
        Generator()
