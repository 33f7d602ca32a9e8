"""The course of a solve under constraints."""
