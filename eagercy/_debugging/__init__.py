"""Tools that watch ops as they run."""
