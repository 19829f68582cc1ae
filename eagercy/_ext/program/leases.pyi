from collections.abc import Callable
from contextlib import AbstractContextManager
from enum import IntEnum
from typing import Self, final

from typing_extensions import disjoint_base

from eagercy._ext.value.tensor import VariableBase

class Change(IntEnum):
    UNCHANGED = 0
    ADDED = 1
    PARTLY_REPLACED = 3
    REPLACED = 7

@disjoint_base
class Lease: ...

@final
class VariableLease(Lease):
    writes: bool
    def __new__(cls, variable: VariableBase, writes: bool, shared: bool) -> Self: ...

@final
class ContextLease(Lease):
    def __new__(cls, make: Callable[[], AbstractContextManager[int]]) -> Self: ...
