"""`vmap`: its level, the regions that run for only some examples, and users' rules on a batch."""
