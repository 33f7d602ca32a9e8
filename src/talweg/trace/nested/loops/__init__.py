"""Turns Python loops into scans."""
