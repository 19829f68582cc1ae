"""Work across processes. The public names are in `eagercy.distribute`."""
