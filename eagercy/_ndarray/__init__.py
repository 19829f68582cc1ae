"""The Python side of `eagercy.numpy`: its array, and the functions that make, view or write to one."""
