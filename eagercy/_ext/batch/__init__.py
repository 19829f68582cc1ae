"""The level that `vmap` opens."""
