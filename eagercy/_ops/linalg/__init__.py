"""Linear algebra. Only the public `linalg` module and the list of all ops import these."""
