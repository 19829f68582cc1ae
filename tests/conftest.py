"""Settings for the whole suite."""

import gc


def pytest_collection_finish():
    # Many tests collect garbage, and each time would otherwise scan all that pytest and the imported libraries hold.
    gc.collect()
    gc.freeze()
