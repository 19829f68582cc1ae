"""Turning a graph into a program that runs fast."""
