"""Op definitions, per-thread state, and the one path that every op takes."""
