"""Time eagercy beside its peers: `python -m bench --help`.

`rows/` and `programs/` say what is timed, with each library's version of a row side by side. `harness` runs them,
one `worker` process per library, and `report` and `plot` show the results.
"""
