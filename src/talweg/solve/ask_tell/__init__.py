"""A search that the caller drives, by asking for points and telling their values."""
