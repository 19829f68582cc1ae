"""Rewriting the source of Python functions, and turning their control flow into ops."""
