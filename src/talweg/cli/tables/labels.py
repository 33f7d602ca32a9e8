"""Labels that people have typed in several ways, such as `north`, `North` and `north.`."""

import unicodedata
from collections import defaultdict
from collections.abc import Container
from functools import partial
from typing import Any

from talweg.cli.output import show_note
from talweg.cli.tables.column import map_distinct

_RARER = 4  # A spelling is a typo if another is at least so many times as common.
_SHORTEST = 3  # In shorter labels, such as Aa and aa or mM and MM, the case has a meaning.
_MOST_NOTES = 5


def normalize_label(label: str) -> str:
    """Return what all spellings of a label have in common."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def merge_spellings(labels: Any, name: str, known: Container[str]) -> Any:
    """Replace rare spellings that are not `known` by the usual one, with a note on each."""
    labels = map_distinct(labels, partial(unicodedata.normalize, "NFC"))
    counts, variants = labels.value_counts(sort=False).to_dict(), defaultdict(list)
    for label in sorted(filter(None, counts), key=counts.__getitem__, reverse=True):
        variants[normalize_label(label)].append(label)
    typos, notes = {}, []
    for key, (usual, *others) in variants.items():
        for label in (label for label in others if label not in known):
            note = f"and {usual!r} are kept apart; if they are one, spell them so"
            if len(key) >= _SHORTEST and _RARER * counts[label] <= counts[usual]:
                typos[label], note = usual, f"is taken for {usual!r}"
            notes.append(f"Note: in the column {name!r}, {label!r} {note}.")
    more = [f"Note: that column has {len(notes) - _MOST_NOTES:,} more such spellings."]
    for note in notes[:_MOST_NOTES] + more * (len(notes) > _MOST_NOTES):
        show_note(note)
    return map_distinct(labels, lambda label: typos.get(label, label)) if typos else labels
