"""Traced graphs as plain data: shape inference, the tracer, and passes over graphs."""
