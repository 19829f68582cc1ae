"""Protocols through which other libraries take and give tensors."""
