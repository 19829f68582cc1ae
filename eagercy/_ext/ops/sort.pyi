from typing import Any

from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import Kernel

@disjoint_base
class Sort(Kernel): ...

@disjoint_base
class ArgSort(Kernel): ...

@disjoint_base
class TopK(Kernel): ...

class Reorder(Kernel): ...

@disjoint_base
class SearchSorted(Kernel): ...

def unique(x: Any, out_idx: Any) -> tuple[Any, Any]: ...
