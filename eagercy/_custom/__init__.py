"""Ops written in Python."""
