"""A random stream as an object."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from eagercy._base.lists import private_copy
from eagercy._base.typing import DTypeLike, Operand
from eagercy._ext.ops.random import Stream, numpy_generator
from eagercy._ext.value.dtype import DEFAULT_FLOAT
from eagercy._ext.value.tensor import Tensor, host_array
from eagercy._ops import random
from eagercy._ops.basic import constant
from eagercy.errors import InvalidArgumentError

_WORD = 2**64


class Generator:
    """A stream of random numbers that `set_seed` and other streams leave alone. It can be pickled and copied.

    Make one with `from_seed`, `from_state` or `from_non_deterministic_state`. The algorithm is always NumPy's PCG64, so
    `alg` is accepted and ignored.
    """

    def __init__(self, copy_from: Generator | None = None, state: Operand = None, alg: Any = None) -> None:
        if (copy_from is None) == (state is None):
            raise InvalidArgumentError("Give either copy_from or state, or use Generator.from_seed")
        self._stream = Stream(_restored(state if copy_from is None else copy_from.state))

    @classmethod
    def _from_numpy(cls, generator: np.random.Generator) -> Generator:
        result = cls.__new__(cls)
        result._stream = Stream(generator)
        return result

    @classmethod
    def from_seed(cls, seed: int | Iterable[int], alg: Any = None) -> Generator:
        """Return a generator whose draws depend only on an integer, or a list of them."""
        return cls._from_numpy(_seeded(seed))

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
        state = self._stream.generator.bit_generator.state
        words = [*divmod(state["state"]["state"], _WORD), *divmod(state["state"]["inc"], _WORD)]
        return constant(np.array([*words, state["has_uint32"], state["uinteger"]], np.uint64).view(np.int64))

    def reset(self, state: Operand) -> None:
        """Go on from a `state` that was read earlier."""
        self._stream.generator = _restored(state)

    def reset_from_seed(self, seed: int | Iterable[int]) -> None:
        """Start again as `from_seed` would."""
        self._stream.generator = _seeded(seed)

    def split(self, count: int = 1) -> list[Generator]:
        """Return independent generators, seeded by draws from this one."""
        seeds = self._stream.generator.integers(0, 2**63, (operator.index(count), 2))
        return [self.from_seed(seed) for seed in seeds.tolist()]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None, self.state)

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


def _restored(state: Operand) -> np.random.Generator:
    words = host_array(constant(state, "int64")).view(np.uint64)
    if words.shape != (6,) or not words[3] & 1 or words[4] > 1 or words[5] >> 32:
        raise InvalidArgumentError(f"This is not a Generator's state: {words.view(np.int64)}")
    a, b, c, d, buffered, spare = words.tolist()
    generator = numpy_generator(0)
    generator.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": a * _WORD + b, "inc": c * _WORD + d},
        "has_uint32": buffered,
        "uinteger": spare,
    }
    return generator


def _seeded(seed: Any) -> np.random.Generator:
    try:
        seeds = [operator.index(each) for each in (seed if np.ndim(private_copy(seed)) else [seed])]
    except TypeError:
        seeds = []
    if not seeds:
        raise TypeError(f"A seed must be an integer or a list of them, not {seed!r}")
    return numpy_generator(*seeds)
