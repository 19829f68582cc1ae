"""Metrics and their export. The public names are in `eagercy.monitoring`."""
