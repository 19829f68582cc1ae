"""A seeded fuzzer of the public entry points. `python -m tests.fuzz --help` tells how to run it."""
