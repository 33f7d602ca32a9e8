"""The views, drawn with Matplotlib."""
