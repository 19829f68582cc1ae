"""Gradient rules, and the transforms that are built on tapes and accumulators."""
