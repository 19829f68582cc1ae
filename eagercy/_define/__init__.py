"""Defining ops and their gradient rules."""
