"""The tests. Modules here that hold no tests are shared helpers, imported as `tests.<module>`."""
