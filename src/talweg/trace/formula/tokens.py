"""The tokeniser of formulas, which normalises the spellings of each operator."""

import re
import unicodedata
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

MAX_LENGTH = 100_000  # Characters. It bounds the time and memory that parsing can take.


class FormulaError(ValueError):
    """A formula cannot be read, or does not fit the starting point."""


class TokenKind(Enum):
    NUMBER = auto()
    WORD = auto()  # not yet known to be one of the next two, or a constant
    VARIABLE = auto()
    FUNCTION = auto()
    SUPERSCRIPT = auto()
    SIGN = auto()
    END = auto()


class Token(NamedTuple):
    """`text` is the plain spelling of what the formula has from `start` up to `stop`."""

    kind: TokenKind
    text: str
    start: int
    stop: int


_SPELLINGS = {
    "+": "+ ＋",
    "-": "- − – — ‐ ‑ －",
    "*": "* × · ⋅ ∙ • ∗ .*",
    "/": "/ ÷ ∕ ⁄ ./",
    "^": "^ ** ˆ .^",
    "<=": "<= < ≤ ⩽ ≦ =<",
    ">=": ">= > ≥ ⩾ ≧ =>",
    "=": "= == :=",
    "(": "( （",
    ")": ") ）",
    "|": "| ∣",
    **{sign: sign for sign in "[]{},!√∛"},
}
_SIGNS = {typed: sign for sign, spellings in _SPELLINGS.items() for typed in spellings.split()}
_ADVICE = {
    "%": "For a remainder write mod(a, b).",
    "//": "Write floor(a/b).",
    "!=": "A constraint must use <=, >= or =.",
    "≠": "A constraint must use <=, >= or =.",
    "\\": "LaTeX is not read: write a/b, sqrt(x), pi.",
    "`": "A quoted name needs a closing backquote.",
}

_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_FRACTIONS = "¼-¾⅐-⅞"
_NOT_IN_WORDS = f"{_RAISED}{_FRACTIONS}πˆⁿˣʸ"
_WORD = rf"[^\W\d{_NOT_IN_WORDS}][^\W{_NOT_IN_WORDS}]*"
_TOKEN = re.compile(
    rf"""
      (?P<space>[\s\u200b\u2061\u2062\ufeff]+)
    | (?P<number>(?:[0-9]+(?:_[0-9]{{3}})*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-−+]?[0-9]+)?)
    | (?P<fraction>[{_FRACTIONS}])
    | (?P<superscript>[⁻⁺]?[{_RAISED}]+)
    | `(?P<quoted>[^`]+)`
    | (?:(?:np|numpy|math|(?:scipy\.)?special)\.)?(?P<word>π|{_WORD})
      (?P<index>\[\ *[0-9]{{1,9}}\ *(?:,\ *[0-9]{{1,9}}\ *)*\])?
    | (?P<sign>//|!=|{"|".join(map(re.escape, sorted(_SIGNS, key=len, reverse=True)))}|.)
    """,
    re.VERBOSE,
)


def plain(name: str) -> str:
    """Return the one spelling under which `x₁` and `x1`, or `𝑥` and `x`, are the same name."""
    return unicodedata.normalize("NFKC", name)


def tokenize(text: str) -> list[Token]:
    """Return the tokens of `text`, the last of which is `END`."""
    if len(text) > MAX_LENGTH:
        raise FormulaError(
            f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}. "
            "Pass a Python function instead."
        )
    end = len(text.rstrip())
    return [*_scan(text), Token(TokenKind.END, "", end, end + 1)]


def _scan(text: str) -> Iterator[Token]:
    for match in _TOKEN.finditer(text):
        typed, span = match[0], match.span()
        match match.lastgroup:
            case "number":
                yield Token(TokenKind.NUMBER, typed.replace("−", "-"), *span)
            case "fraction":
                yield Token(TokenKind.NUMBER, repr(unicodedata.numeric(typed)), *span)
            case "superscript":
                yield Token(TokenKind.SUPERSCRIPT, plain(typed).replace("−", "-"), *span)
            case "quoted":
                yield Token(TokenKind.VARIABLE, plain(match["quoted"]), *span)
            case "word":
                yield Token(TokenKind.WORD, plain(match["word"]), *span)
            case "index":
                index = [int(i) for i in match["index"][1:-1].split(",")]
                yield Token(TokenKind.VARIABLE, f"{plain(match['word'])}{index}", *span)
            case "sign" if typed in _SIGNS:
                yield Token(TokenKind.SIGN, _SIGNS[typed], *span)
            case "sign":
                problem = f"{typed!r} has no meaning in a formula. {_ADVICE.get(typed, '')}"
                raise error_at(text, *span, problem.strip())


def error_at(text: str, start: int, stop: int, problem: str) -> FormulaError:
    """Return an error that states the `problem` and underlines `text[start:stop]`."""
    stop = min(stop, start + 30)
    first, last = max(start - 35, 0), max(stop + 10, 70)
    before = ("..." if first else "") + text[first:start]
    line = before + text[start:last] + ("..." if last < len(text) else "")
    line = "".join(char if char.isprintable() else " " for char in line)
    return FormulaError(
        f"{problem}\n  {line.rstrip()}\n  {' ' * len(before)}{'^' * (stop - start)}"
    )
