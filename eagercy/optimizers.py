"""Optimizers with fused updates and sparse gradients."""

from eagercy._fitting.optimizers import SGD, Adam

__all__ = ["SGD", "Adam"]
