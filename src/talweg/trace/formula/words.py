"""Classifies each word of a formula: a variable, a constant, a function or an implicit product."""

import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from itertools import pairwise

from talweg.trace.formula.functions import CONSTANTS, FUNCTIONS, UNRESERVED
from talweg.trace.formula.tokens import Token, TokenKind, error_at

_GREEK = re.compile(
    "(alpha|beta|gamma|delta|epsilon|zeta|eta|theta|iota|kappa|lambda|mu|nu|xi|rho|sigma|tau|phi"
    "|chi|psi|omega)_?[0-9]*",
    re.IGNORECASE,
)
_LETTER = re.compile(r"[^\W\d_](?:_?[0-9]+)?")  # x, x1 or x_1
_NUMBERED_LETTERS = re.compile(r"([^\W\d_])_?[0-9]+(?:\1_?[0-9]+)+")  # x1x2
_LONGEST_PRODUCT = 24  # in characters


def classify(text: str, tokens: list[Token], declared: frozenset[str]) -> list[Token]:
    """Return `tokens` with no `WORD` left. A `declared` name is a variable, whatever it spells."""
    letters = {t.text for t in tokens if t.kind is TokenKind.WORD and _LETTER.fullmatch(t.text)}
    factors = declared or (letters - CONSTANTS.keys()) | set("xyz")
    uncalled = {t.text for t, after in pairwise(tokens) if after.text != "("}

    def meaning(token: Token, after: Token) -> Iterator[Token]:
        word, called = token.text, after.text == "("
        could_be_variable = word in declared or _GREEK.fullmatch(word)
        if word in FUNCTIONS and (called or not could_be_variable):
            if word in declared:
                problem = f"{word!r} is both a variable and a function. To multiply, write a '*'."
                raise error_at(text, token.start, token.stop, problem)
            yield token._replace(kind=TokenKind.FUNCTION)
        elif word in CONSTANTS and not could_be_variable:
            yield token._replace(kind=TokenKind.NUMBER)
        elif could_be_variable or _LETTER.fullmatch(word):
            yield token._replace(kind=TokenKind.VARIABLE)
        elif pieces := _split(word, after, factors):
            start, parts = token.start, []
            for piece in pieces:
                parts.append(
                    Token(TokenKind.WORD, piece, start, min(start + len(piece), token.stop))
                )
                start = parts[-1].stop
            for part, following in pairwise([*parts, after]):
                yield from meaning(part, following)
        elif called and word not in uncalled:
            if word not in UNRESERVED:
                raise error_at(text, token.start, token.stop, _unknown_function(word))
            yield token._replace(kind=TokenKind.FUNCTION)
        else:
            yield token._replace(kind=TokenKind.VARIABLE)

    classified: list[Token] = []
    for token, after in pairwise(tokens):
        classified += meaning(token, after) if token.kind is TokenKind.WORD else [token]
    return [*classified, tokens[-1]]


def _split(word: str, after: Token, factors: Collection[str]) -> list[str] | None:
    """Return the factors of a word such as `xy`, `x1x2`, `sinx` or the `xe` of `xe^x`."""
    if len(word) > _LONGEST_PRODUCT:
        return None
    if _NUMBERED_LETTERS.fullmatch(word):
        return _LETTER.findall(word)
    # suffixes[i] spells word[i:], if anything does.
    suffixes: dict[int, list[str]] = {len(word): []}
    for i in reversed(range(len(word))):
        for j in sorted(suffixes, reverse=True):
            piece, is_last = word[i:j], j == len(word)
            is_function = piece in FUNCTIONS and is_last == (after.text == "(")
            is_constant = piece == "pi" or (piece == "e" and is_last and after.text == "^")
            if piece in factors or is_function or is_constant:
                suffixes[i] = [piece, *suffixes[j]]
                break
    pieces = suffixes.get(0, [])
    repeats = len(set(pieces)) < len(pieces)  # Nobody writes x² as `xx`.
    looks_misspelt = after.text == "(" and any(piece in FUNCTIONS for piece in pieces[:-1])
    return pieces if len(pieces) > 1 and not (repeats or looks_misspelt) else None


def _unknown_function(word: str) -> str:
    nearest = get_close_matches(word.lower(), [*FUNCTIONS, *UNRESERVED], n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"Unknown function {word!r:.40}.{hint} If it is a variable, write a '*' after it."
