"""The views as a single HTML file."""
