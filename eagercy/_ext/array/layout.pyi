from typing_extensions import disjoint_base

from eagercy._ext.dispatch.opdef import OpDef

@disjoint_base
class Cell: ...

def set_ops(
    reshape: OpDef, transpose: OpDef, broadcast_to: OpDef, gather_nd: OpDef, scatter: OpDef, slice_update: OpDef
) -> None: ...
