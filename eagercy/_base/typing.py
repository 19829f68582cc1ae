"""Type aliases for the arguments that ops take."""

from typing import Any, TypeAlias

# A tensor, a variable, a number, an array, nested lists of those, or an instance of a registered type.
Operand: TypeAlias = Any
# A DType, its name, or a NumPy dtype or scalar type.
DTypeLike: TypeAlias = Any
