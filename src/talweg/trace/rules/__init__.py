"""What each library function does, in terms of the graph's few primitives."""
