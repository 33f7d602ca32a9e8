"""A traced function as programs: their caches, and what is derived from their graphs."""
