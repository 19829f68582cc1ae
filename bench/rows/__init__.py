"""The rows of the main table and of the size sweep."""
