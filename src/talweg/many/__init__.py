"""Many problems at once: batches, global search, and a cluster."""
