"""Importing this registers the op families that the package itself loads only on demand."""
