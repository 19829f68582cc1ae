"""The mutable array of `eagercy.numpy`: its views, its indexing and its arithmetic."""
