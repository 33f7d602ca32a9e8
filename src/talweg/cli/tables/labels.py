"""Labels that people have typed in several ways, such as `north`, `North` and `north.`."""

import unicodedata
from collections import defaultdict
from collections.abc import Container
from functools import partial
from typing import Any

from talweg.cli.output import remark
from talweg.cli.tables.column import map_distinct

_RARER = 4  # A spelling is a slip if another is at least so many times as common.
_SHORTEST = 3  # In shorter labels, such as Aa and aa or mM and MM, the case has a meaning.
_MOST_NOTES = 5


def essence(label: str) -> str:
    """Return what all spellings of a label have in common."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def unify(labels: Any, name: str, known: Container[str]) -> Any:
    """Put rare spellings right, unless they are `known`, and tell the user of each in doubt."""
    labels = map_distinct(labels, partial(unicodedata.normalize, "NFC"))
    counts, families = labels.value_counts(sort=False).to_dict(), defaultdict(list)
    for label in sorted(filter(None, counts), key=counts.__getitem__, reverse=True):
        families[essence(label)].append(label)
    slips, notes = {}, []
    for key, (usual, *others) in families.items():
        for label in (label for label in others if label not in known):
            note = f"and {usual!r} are kept apart; if they are one, spell them so"
            if len(key) >= _SHORTEST and _RARER * counts[label] <= counts[usual]:
                slips[label], note = usual, f"is taken for {usual!r}"
            notes.append(f"Note: in the column {name!r}, {label!r} {note}.")
    more = [f"Note: that column has {len(notes) - _MOST_NOTES:,} more such spellings."]
    for note in notes[:_MOST_NOTES] + more * (len(notes) > _MOST_NOTES):
        remark(note)
    return map_distinct(labels, lambda label: slips.get(label, label)) if slips else labels
