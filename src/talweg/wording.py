"""Phrases that the messages of all packages share."""


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 step" and "1,000 steps"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
