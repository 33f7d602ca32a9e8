"""Results as pickles, and the migration of those that earlier releases wrote."""
