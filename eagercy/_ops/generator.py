"""A random stream as an object."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from eagercy._base.lists import private_copy
from eagercy._base.typing import DTypeLike, Operand
from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.batch.level import BatchHandler
from eagercy._ext.dispatch.handler import is_staging_ops, placed, wait_for_stateful_ops
from eagercy._ext.dispatch.thread import Suspension, handlers
from eagercy._ext.ops.random import GetState, SetState, Stream
from eagercy._ext.ops.streams import generator_at, numpy_generator
from eagercy._ext.value.dtype import DEFAULT_FLOAT
from eagercy._ext.value.tensor import Tensor, host_array, proxy_of
from eagercy._graph.inference import Symbol
from eagercy._ops import random
from eagercy._ops.basic import constant
from eagercy.errors import InvalidArgumentError

GET_STATE = define_op(
    "_RandomGetState",
    inputs=[],
    outputs=["state: int64"],
    attrs=["stream: any"],
    kernel=GetState,
    infer=lambda stream: (6,),
    batching=batching.refused("the examples draw together, so a generator has no state for each"),
    differentiable=False,
    effect="draw",
)
SET_STATE = define_op(
    "_RandomSetState",
    inputs=["state: int64"],
    outputs=[],
    attrs=["stream: any"],
    kernel=SetState,
    batching=batching.refused("the examples draw together, so the state must be set outside"),
    differentiable=False,
    effect="draw",
)


def _check_not_batching() -> None:
    """In a loop each example would start from the same state, which draws that are made together cannot do."""
    if any(isinstance(handler, BatchHandler) and handler.draws_together() for handler in handlers()):
        raise TypeError("Under vmap, the examples draw together, so a generator must be made outside")


class Generator:
    """A stream of random numbers that `set_seed` and other streams leave alone. It can be pickled and copied.

    Make one with `from_seed`, `from_state` or `from_non_deterministic_state`. The algorithm is always NumPy's PCG64, so
    `alg` is accepted and ignored.

    One that is made inside a traced function is made once, and its stream continues from call to call. But if it is
    split or copied from a generator that the function resets, it restarts on each call.

    >>> first, second = ec.random.Generator.from_seed(1), ec.random.Generator.from_seed(1)
    >>> first.normal([3]).tolist() == second.normal([3]).tolist()
    True
    """

    _reset_by_trace = False

    def __init__(self, copy_from: Generator | None = None, state: Operand = None, alg: Any = None) -> None:
        if (copy_from is None) == (state is None):
            raise InvalidArgumentError("Give either copy_from or state, or use Generator.from_seed")
        _check_not_batching()
        if copy_from is not None:
            state = copy_from._state_to_copy()
        if isinstance(state, Tensor) and isinstance(proxy_of(state), Symbol):
            self._stream = Stream(numpy_generator())
            self.reset(state)
        else:
            self._stream = Stream(generator_at(_on_host(state)))

    @classmethod
    def _from_numpy(cls, generator: np.random.Generator) -> Generator:
        _check_not_batching()
        result = cls.__new__(cls)
        result._stream = Stream(generator)
        return result

    @classmethod
    def from_seed(cls, seed: int | Iterable[int], alg: Any = None) -> Generator:
        """Return a generator whose draws depend only on an integer, or a list of them."""
        return cls._from_numpy(numpy_generator(*_checked_seeds(seed)))

    @classmethod
    def from_non_deterministic_state(cls, alg: Any = None) -> Generator:
        """Return a generator that the operating system seeds."""
        return cls._from_numpy(numpy_generator())

    @classmethod
    def from_state(cls, state: Operand, alg: Any = None) -> Generator:
        """Return a generator that goes on from another's `state`."""
        return cls(state=state)

    @property
    def state(self) -> Tensor:
        """The position in the stream, as an int64 vector for `reset` or `from_state`."""
        with random.in_stream_order():
            state = GET_STATE(stream=self._stream)
        return placed(state) if proxy_of(state) is None else state

    def _deriving(self) -> Suspension:
        """Return the context in which other generators are made from this one.

        That happens while tracing, as all making of generators does, unless the state depends on the trace's own ops.
        """
        wait_for_stateful_ops()
        return Suspension(handling=not (self._reset_by_trace and is_staging_ops()))

    def _state_to_copy(self) -> Tensor:
        with self._deriving():
            return GET_STATE(stream=self._stream)

    def reset(self, state: Operand) -> None:
        """Go on from a `state` that was read earlier."""
        self._reset_by_trace = is_staging_ops()
        with random.in_stream_order():
            SET_STATE(state if random.is_symbolic(state) else _on_host(state), stream=self._stream)

    def reset_from_seed(self, seed: int | Iterable[int] | Tensor) -> None:
        """Start again as `from_seed` would."""
        self._reset_by_trace = is_staging_ops()
        with random.in_stream_order():
            if random.is_symbolic(seed):
                random.SEED(seed, stream=self._stream)
            else:
                random.SEED(stream=self._stream, seeds=_checked_seeds(seed))

    def split(self, count: int = 1) -> list[Generator]:
        """Return independent generators, seeded by draws from this one."""
        with self._deriving():
            seeds = self.uniform([operator.index(count), 2], 0, 2**63, "uint64")
            children = [self.from_seed(0) for _ in range(count)]
            for i, child in enumerate(children):
                child.reset_from_seed(seeds[i])
        return children

    def __reduce__(self) -> tuple[Any, ...]:
        others = {name: value for name, value in vars(self).items() if name not in ("_stream", "_reset_by_trace")}
        return type(self), (None, self._state_to_copy()), others or None

    def normal(
        self,
        shape: Operand,
        mean: Operand = 0.0,
        stddev: Operand = 1.0,
        dtype: DTypeLike = DEFAULT_FLOAT,
        name: str | None = None,
    ) -> Tensor:
        """Draw as `random.normal` does."""
        return random.normal(shape, mean, stddev, dtype, self._stream)

    def truncated_normal(
        self,
        shape: Operand,
        mean: Operand = 0.0,
        stddev: Operand = 1.0,
        dtype: DTypeLike = DEFAULT_FLOAT,
        name: str | None = None,
    ) -> Tensor:
        """Draw as `random.truncated_normal` does."""
        return random.truncated_normal(shape, mean, stddev, dtype, self._stream)

    def uniform(
        self,
        shape: Operand,
        minval: Operand = 0,
        maxval: Operand = None,
        dtype: DTypeLike = DEFAULT_FLOAT,
        name: str | None = None,
    ) -> Tensor:
        """Draw as `random.uniform` does."""
        return random.uniform(shape, minval, maxval, dtype, self._stream)

    def categorical(
        self, logits: Operand, num_samples: Operand, dtype: DTypeLike = None, name: str | None = None
    ) -> Tensor:
        """Draw as `random.categorical` does."""
        return random.categorical(logits, num_samples, dtype, self._stream)

    def shuffle(self, value: Operand, name: str | None = None) -> Tensor:
        """Shuffle as `random.shuffle` does."""
        return random.shuffle(value, self._stream)


def _on_host(state: Operand) -> np.ndarray[Any, Any]:
    return host_array(constant(state, "int64"))


def _checked_seeds(seed: Any) -> tuple[int, ...]:
    try:
        seeds = [int(operator.index(each)) for each in (seed if np.ndim(private_copy(seed)) else [seed])]
    except TypeError:
        seeds = []
    if not seeds:
        raise TypeError(f"A seed must be an integer or a list of them, not {seed!r}")
    return tuple(seeds)
