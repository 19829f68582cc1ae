"""C loops over raw memory, and the table through which compiled modules reach them."""
