"""Labels that people have typed in several ways, such as `north`, `North` and `north.`."""

import unicodedata
from collections import defaultdict
from collections.abc import Container

from talweg.cli.tables.words import Words

_RARER = 4
"""A spelling is a slip if another is at least so many times as common."""
_SHORTEST = 3
"""In shorter labels, such as Aa and aa or mM and MM, the case has a meaning."""


def essence(label: str) -> str:
    """Return what all spellings of a label have in common."""
    letters = unicodedata.normalize("NFKC", label).casefold()
    return " ".join(letters.replace("\0", "").split()).removesuffix(".")


def unify(words: Words, known: Container[str] = ()) -> tuple[Words, list[str]]:
    """Return the labels with rare spellings put right, and a sentence on each that had several.

    A spelling that is `known` is right, however rare.
    """
    words = words.respelt(lambda text: unicodedata.normalize("NFC", text))
    counts = dict(zip(words.distinct, words.counts()))
    families = defaultdict(list)
    for label in sorted(filter(None, counts), key=counts.__getitem__, reverse=True):
        families[essence(label)].append(label)
    slips, notes = {}, []
    for key, (usual, *others) in families.items():
        for label in (label for label in others if label not in known):
            if len(key) >= _SHORTEST and _RARER * counts[label] <= counts[usual]:
                slips[label] = usual
                notes.append(f"{label!r} is taken for {usual!r}.")
            else:
                notes.append(
                    f"{label!r} and {usual!r} are kept apart; if they are one, spell them so."
                )
    return words.respelt(lambda label: slips.get(label, label)), notes
