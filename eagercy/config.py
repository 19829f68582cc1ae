"""Settings for the whole process."""

from eagercy._ext.native import get_num_threads, set_num_threads

__all__ = [
    "get_num_threads",
    "set_num_threads",
]
