from typing import Any

from numpy.typing import NDArray

def eig(x: NDArray[Any]) -> list[NDArray[Any]]: ...
