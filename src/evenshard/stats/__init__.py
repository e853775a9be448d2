"""Statistics that are measured batch by batch, and merge."""
