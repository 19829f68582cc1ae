"""Devices, executors and cancellation."""
