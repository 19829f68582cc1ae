"""DLPack with PyTorch itself, in a process of its own: unaligned data crashes it."""

import importlib.util
import sys
from pathlib import Path

import numpy as np

import eagercy as ec
from tests.distribute.harness import need
from tests.reliability.children import isolated


def test_tensors_cross_both_ways():
    spec = need(importlib.util.find_spec("torch"), "the interop extra is not installed")
    cross_both_ways(folder=str(Path(spec.origin).parent.parent))


@isolated
def cross_both_ways(folder):
    sys.path.append(folder)
    import torch

    for dtype in ["float32", "bfloat16", "int32", "bool", "complex64", "complex128"]:
        for shape in [[], [2], [1, 2], [1, 1, 2], [10, 10]]:
            x = ec.cast(np.arange(1, 1 + np.prod(shape)).reshape(shape), dtype)
            theirs = torch.from_dlpack(x)
            assert (theirs.data_ptr(), theirs.tolist()) == (x.data_ptr(), x.tolist())
            assert ec.from_dlpack(theirs * torch.ones_like(theirs)).tolist() == x.tolist()
            shared = ec.from_dlpack(theirs, copy=False)
            assert (shared.dtype, shared.data_ptr()) == (dtype, x.data_ptr())
        assert ec.from_dlpack(theirs.T).tolist() == ec.transpose(x).tolist()
