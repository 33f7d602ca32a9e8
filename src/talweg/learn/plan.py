"""Forwards to `config`, until the lab imports from there."""

from talweg.learn.config import read_method as read_method
