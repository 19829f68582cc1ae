"""Traced functions and control flow: graphs, their gradients, and the plans that replay them."""
