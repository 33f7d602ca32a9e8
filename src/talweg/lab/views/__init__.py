"""What pictures and tables show, prepared once for any renderer."""
