import copy
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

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
        (lambda n: ec.random.stateless_normal(n, [1, 2], 1, 2), stats.norm(1, 2)),
        (lambda n: ec.random.stateless_uniform(n, [1, 2], -1, 3), stats.uniform(-1, 4)),
        (lambda n: ec.random.stateless_uniform(n, [1, 2], -(2**62), 2**63 - 1, "int64") / 2**62, stats.uniform(-1, 3)),
        (lambda n: ec.random.gamma(n, 0.7, 2), stats.gamma(0.7, scale=0.5)),
    ],
)
def test_distributions(draw, distribution):
    assert stats.kstest(draw([70_000]).numpy(), distribution.cdf).pvalue > 0.01


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_uniform_stays_below_one(dtype):
    assert 0.99 < float(ec.reduce_max(ec.random.uniform([50_000], dtype=dtype))) < 1
    assert 0.99 < float(ec.reduce_max(ec.random.stateless_uniform([50_000], [0, 0], dtype=dtype))) < 1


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


def test_split_gives_the_streams_of_the_first_release():
    assert [child.uniform([], 0, 10**6, "int32").item() for child in Generator.from_seed(1).split(2)] == [
        472158,
        547348,
    ]


SEEDINGS = {
    "set_seed": lambda generator, seed: ec.random.set_seed(seed) or ec.random,
    "reset_from_seed": lambda generator, seed: generator.reset_from_seed([seed, 2]) or generator,
    "split": lambda generator, seed: generator.reset_from_seed(seed) or generator.split(2)[1],
    "copy": lambda generator, seed: generator.reset_from_seed(seed) or copy.copy(generator),
    "from_state": lambda generator, seed: generator.reset_from_seed(seed) or Generator.from_state(generator.state),
}


@pytest.mark.parametrize("name", SEEDINGS)
@pytest.mark.parametrize("given", [int, ec.constant])
def test_seeding_in_a_trace_does_what_it_does_eagerly(name, given):
    def run(wrap):
        ec.random.set_seed(0)
        generator = Generator.from_seed(0)

        @wrap
        def draw(seed):
            before = ec.random.normal([2]) + generator.normal([2])
            return ec.concat([before, SEEDINGS[name](generator, seed).normal([2])], 0)

        return [draw(given(seed)).tolist() for seed in (3, 3, 4)]

    expected = run(lambda f: f)
    assert expected[0][2:] == expected[1][2:] != expected[2][2:]
    assert run(ec.function) == expected


def test_generators_that_a_trace_makes_and_keeps_go_on():
    def run(wrap):
        kept = []

        @wrap
        def draw():
            if not kept:
                kept.extend(Generator.from_seed(1).split(2))
            return kept[1].normal([])

        return [draw().item() for _ in range(3)]

    assert run(ec.function) == run(lambda f: f)


def test_a_trace_can_rewind_a_generator():
    generator = Generator.from_seed(1)

    @ec.function
    def twice():
        state, first = generator.state, generator.normal([])
        generator.reset(state)
        return [first, generator.normal([])]

    (a, b), (c, d) = twice(), twice()
    assert a == b != c == d


@pytest.mark.parametrize("rewind", [lambda g, state: g.reset_from_seed(1), lambda g, state: g.reset(state)])
def test_a_reset_comes_after_the_queued_draws(rewind):
    generator, gate = Generator.from_seed(1), threading.Event()
    state = generator.state
    with ec.runtime.Executor(is_async=True):
        ec.py_func(lambda: gate.wait(0.1) and None, [], [])
        first = generator.normal([2])
        rewind(generator, state)
        gate.set()
        second = generator.normal([2])
    assert first.tolist() == second.tolist()


def test_stateless_draws_depend_on_the_seed_alone():
    def draw(seed):
        first, second = ec.unstack(ec.random.split(seed))
        return ec.random.stateless_normal([2], first) + ec.random.stateless_uniform([2], second)

    expected = draw([1, 2]).tolist()
    ec.random.set_seed(5)
    assert ec.function(draw)(ec.constant([1, 2])).tolist() == expected
    assert expected not in (draw([2, 1]).tolist(), draw([1, 3]).tolist())
    assert not any(ec.op_def(name).stateful for name in ec.list_ops() if name.startswith("StatelessRandom"))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_split_seeds_are_distinct_and_unrelated(dtype):
    seeds = ec.random.split(ec.constant([0, 0], dtype), ec.constant(2000))
    assert (seeds.shape, seeds.dtype.name) == ((2000, 2), dtype)
    firsts = [ec.random.stateless_uniform([], seed, dtype="float64").item() for seed in seeds]
    assert len(set(firsts)) == 2000
    assert stats.kstest(firsts, "uniform").pvalue > 0.01


@pytest.mark.parametrize("alpha", [0.05, 0.5, 1.0, 3.0, 40.5, 9e4, 2e5, 1e9])
@pytest.mark.parametrize("wrap", [lambda f: f, ec.function], ids=["eager", "traced"])
def test_a_gamma_draw_keeps_its_quantile_as_the_parameters_move(alpha, wrap):
    alphas, betas = ec.fill([200], np.float64(alpha)), ec.fill([200], np.float64(2))
    with ec.GradientTape() as tape, ec.autodiff.ForwardAccumulator(alphas, ec.ones_like(alphas)) as accumulator:
        tape.watch([alphas, betas])
        x = wrap(lambda a, b: ec.random.gamma([], a, b, "float64"))(alphas, betas)
    by_alpha, by_beta = tape.gradient(x, [alphas, betas])
    quantiles, step = special.gammainc(alpha, 2 * x.numpy()), 1e-6 * alpha
    moved = [special.gammaincinv(alpha + change, quantiles) / 2 for change in (step, -step)]
    assert_allclose(by_alpha.numpy(), (moved[0] - moved[1]) / (2 * step), rtol=1e-7)
    assert_allclose(accumulator.jvp(x).numpy(), by_alpha.numpy())
    assert_allclose(by_beta.numpy(), -x.numpy() / 2)


def test_gamma_has_higher_derivatives_only_in_beta():
    def draw(alpha, beta):
        ec.random.set_seed(0)
        return ec.random.gamma([], alpha, beta)

    alpha, beta = ec.constant(2.0), ec.constant(0.5)
    second = ec.grad(ec.grad(lambda beta: draw(alpha, beta)))(beta)
    assert_allclose(second.numpy(), 8 * draw(alpha, beta).numpy(), rtol=1e-6)
    with pytest.raises(LookupError, match="RandomGammaGrad"):
        ec.grad(ec.grad(lambda alpha: draw(alpha, beta)))(alpha)


def test_gamma_never_gives_zero():
    assert ec.reduce_min(ec.random.gamma([1000], 0.001)) == np.finfo("float32").tiny


def test_the_slope_of_a_gamma_draw_holds_far_in_the_tail():
    slope = ec.execute("RandomGammaGrad", np.float64(2), np.float64(1e300))
    assert_allclose(slope.numpy(), np.log(1e300) - special.digamma(2))


def test_each_of_many_seeds_goes_on_at_little_cost():
    def draw(seed):
        return ec.random.uniform([1], seed=seed).item()  # One float32 leaves half of a word for the next draw.

    seeds = [*range(-1000, 1000), 2**100]
    one_by_one = [[draw(seed) for _ in range(3)] for seed in seeds]
    ec.random.set_seed(0)
    blocks = sys.getallocatedblocks()
    in_turn = [np.array([draw(seed) for seed in seeds]) for _ in range(3)]
    assert sys.getallocatedblocks() - blocks < 3 * len(seeds)
    assert np.transpose(in_turn).tolist() == one_by_one


def test_a_stream_in_use_is_not_set_aside():
    wanted = [ec.random.normal([count], seed=-1) for count in (3_000_000, 2)][1]
    ec.random.set_seed(0)
    with ThreadPoolExecutor(1) as pool:
        drawing, seed = pool.submit(ec.random.normal, [3_000_000], seed=-1), 0
        while not drawing.done():
            ec.random.normal([], seed=(seed := seed + 1))
    assert ec.random.normal([2], seed=-1).tolist() == wanted.tolist()
