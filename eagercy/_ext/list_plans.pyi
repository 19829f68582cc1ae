from typing import final

from typing_extensions import disjoint_base

from eagercy._ext.nodes import Plan

@disjoint_base
class ListPlan(Plan):
    name: str

@final
class Summed(ListPlan): ...

@final
class Stacked(ListPlan): ...

@final
class Unstacked(ListPlan): ...

@final
class Joined(ListPlan): ...

@final
class Parted(ListPlan): ...
