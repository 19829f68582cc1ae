"""`function`: traces, their cache, and control flow."""
