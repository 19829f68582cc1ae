"""Fused optimizer steps. They return new values and change no variable, so they suit any tracer, executor or device."""

from typing import Any

from eagercy._define import batching
from eagercy._define.define import define_op
from eagercy._ext.ops import updates as kernels
from eagercy._graph.inference import same_shape


def _step(name: str, slots: list[str], scalars: list[str], attrs: list[str]) -> Any:
    kernel = getattr(kernels, name)
    return define_op(
        name,
        inputs=[f"{each}: T" for each in ["value", *slots, "gradient"]] + [f"{each}: float64" for each in scalars],
        outputs=[f"new_{each}: T" for each in ["value", *slots]],
        attrs=[*attrs, "T: {floating}"],
        kernel=kernel if attrs else kernel(),
        infer=same_shape,
        batching=batching.leading_axis("data " * (2 + len(slots)) + "shared " * len(scalars)),
        differentiable=False,
    )


SGD_STEP = _step("SgdStep", [], ["rate"], [])
MOMENTUM_STEP = _step("MomentumStep", ["velocity"], ["rate"], ["momentum: float", "nesterov: bool = False"])
ADAM_STEP = _step(
    "AdamStep", ["mean", "square"], ["rate", "count"], ["beta_1: float", "beta_2: float", "epsilon: float"]
)
