"""A recursive-descent parser for formulas. Ambiguous notation is an error.

formula = [word "(" words ")" "="] sum {("<=" | ">=" | "=") sum}
sum     = product {("+" | "-") product}
product = power {["*" | "/"] power}
power   = {"+" | "-"} atom {superscript | "!"} ["^" power]
atom    = number | variable | "(" sum ")" | "|" sum "|" | "√" power | call
call    = function [superscript | "^" number] ("(" sum {"," sum} ")" | power {power})
"""

import math
import operator
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from talweg.trace.formula.functions import ASSOCIATIVE, CONSTANTS, log_to_base, look_up
from talweg.trace.formula.program import Step, append_operation
from talweg.trace.formula.tokens import FormulaError, Token, TokenKind, error_at, tokenize
from talweg.trace.formula.words import classify

MAX_DEPTH = 100
"""A level takes up to six frames, so this is within Python's default recursion limit, 1,000."""

_CLOSERS = {"(": ")", "[": "]", "{": "}", "|": "|"}
_ROOTS = {"√": np.sqrt, "∛": np.cbrt}
_RELATIONS = ("<=", ">=", "=")


class Side(NamedTuple):
    """An expression, which stands in the text from `start` up to `stop`."""

    steps: tuple[Step, ...]
    start: int
    stop: int


class Parsed(NamedTuple):
    """Expressions with relations between them: one side and no relation, for an objective."""

    text: str
    sides: tuple[Side, ...]
    relations: tuple[Token, ...]
    variables: dict[str, Token]  # where each first appears
    heading: tuple[str, ...]  # the x and y of a leading `f(x, y) =`


@lru_cache(maxsize=128)
def parse(text: str, declared: frozenset[str], *, is_constraint: bool = False) -> Parsed:
    """Read `text`, in which the `declared` names are known to be variables."""
    tokens = tokenize(text)
    heading, tokens = ((), tokens) if is_constraint else _take_heading(tokens)
    tokens = classify(text, tokens, declared.union(heading) if heading else declared)
    variables = {t.text: t for t in reversed(tokens) if t.kind is TokenKind.VARIABLE}
    parser = _Parser(text, tokens)
    sides, relations = [parser.side()], []
    while relation := parser.take(*_RELATIONS):
        if not is_constraint:
            problem = "An objective is one expression. Give a relation as a constraint."
            raise parser.error(relation, problem)
        relations.append(relation)
        sides.append(parser.side())
    if parser.next.kind is not TokenKind.END:
        raise parser.unexpected()
    if is_constraint and not relations:
        raise parser.error(parser.next, "A constraint needs one of <=, >= and =.")
    return Parsed(text, tuple(sides), tuple(relations), dict(reversed(variables.items())), heading)


def _take_heading(tokens: list[Token]) -> tuple[tuple[str, ...], list[Token]]:
    """Return the names in a leading `f(x, y) =` or `f =`, and the tokens after it."""
    equals = next((i for i, token in enumerate(tokens) if token.text == "="), 0)
    head, body = tokens[:equals], tokens[equals + 1 :]
    if head and head[0].kind is TokenKind.WORD:
        names = [
            token.text for token in head[2::2] if token.kind in (TokenKind.WORD, TokenKind.VARIABLE)
        ]
        brackets = f"({','.join(names)})" if names else ""
        is_equation = not names and any(token.text == head[0].text for token in body)
        if "".join(token.text for token in head[1:]) == brackets and not is_equation:
            return tuple(dict.fromkeys(names)), body
    return (), tokens


class _Parser:
    """One method for each rule of the grammar, which appends postfix code to `steps`."""

    def __init__(self, text: str, tokens: list[Token]) -> None:
        self.text, self.tokens = text, tokens
        self.position = self.depth = 0
        self.steps: list[Step] = []
        self.within_bars = False
        self.bars_left = sum(_is(token, "|") for token in tokens)

    def side(self) -> Side:
        self.steps, start = [], self.next.start
        self.sum()
        return Side(tuple(self.steps), start, self.last.stop)

    def sum(self) -> None:
        self.product()
        while sign := self.take("+", "-"):
            self.product()
            self.apply(operator.add if sign.text == "+" else operator.sub, 2)

    def product(self) -> None:
        first, division = self.position, None
        self.power()
        while (sign := self.take("*", "/")) or self.factor_follows():
            if not sign and division and not self.follows_fraction(first):
                raise self.error(division, "It is unclear what divides: write a/(b c) or (a/b) c.")
            division = sign if sign and sign.text == "/" else None
            self.power()
            self.apply(operator.truediv if division else operator.mul, 2)

    def power(self) -> None:
        # Every cycle of the grammar passes through here.
        if self.depth > MAX_DEPTH:
            raise self.error(self.next, f"The formula is nested more than {MAX_DEPTH} deep.")
        self.depth += 1
        is_negative = False
        while sign := self.take("+", "-"):
            is_negative ^= sign.text == "-"
        base, begin = self.next, len(self.steps)
        self.atom()
        while self.next.kind is TokenKind.SUPERSCRIPT or _is(self.next, "!"):
            if self.take("!"):
                if _is(self.next, "!"):
                    raise self.unexpected()
                self.steps.append(1.0)
                self.apply(operator.add, 2)
                self.apply(look_up("gamma")[1], 1)
            else:
                self.steps.append(float(self.advance().text))
                self.apply(operator.pow, 2)
        if caret := self.take("^"):
            is_exponential = len(self.steps) == begin + 1 and self.steps[begin] == math.e
            if is_exponential:
                self.steps.pop()
            self.power()
            # x^2y is x²·y to everyone, but e^2x is not e²·x, and x^ab could be either.
            has_number_base = base.kind is TokenKind.NUMBER and self.last.kind is not TokenKind.SIGN
            letters_run_on = self.last.kind is self.next.kind is TokenKind.VARIABLE
            if (has_number_base or letters_run_on) and self.factor_touches():
                problem = "It is unclear where the exponent ends: write a^(b c) or (a^b) c."
                raise self.error(caret, problem)
            self.apply(*((np.exp, 1) if is_exponential else (operator.pow, 2)))
        if is_negative:
            self.apply(operator.neg, 1)
        self.depth -= 1

    def atom(self) -> None:
        if not _starts_operand(self.next):
            raise self.missing_operand()
        token = self.advance()
        if token.kind is TokenKind.NUMBER:
            self.steps.append(CONSTANTS.get(token.text) or float(token.text))
        elif token.kind is TokenKind.VARIABLE:
            self.steps.append(token.text)
            self.refuse_index_in_parentheses(token)
        elif token.kind is TokenKind.FUNCTION:
            self.call(token)
        elif token.text in _ROOTS:
            self.power()
            if self.last.kind is not TokenKind.SIGN and self.factor_touches():
                raise self.error(token, "It is unclear where the root ends: write √(2x) or √(2)x.")
            self.apply(_ROOTS[token.text], 1)
        else:
            self.group(token)

    def group(self, opener: Token, *, is_list: bool = False) -> int:
        """Read up to the bracket that closes `opener`, and return how many expressions it holds."""
        outside, self.within_bars = self.within_bars, opener.text == "|"
        self.sum()
        count = 1
        while is_list and self.take(","):
            self.sum()
            count += 1
        if not self.take(_CLOSERS[opener.text]):
            if self.next.kind is TokenKind.END:
                raise self.error(opener, f"This {opener.text!r} is never closed.")
            raise self.unexpected()
        self.within_bars = outside
        if opener.text == "|":
            self.bars_left -= 2
            # As in |2|x|-1|, the bar just taken might have opened another pair.
            if self.bars_left > 0 and not _is(self.next, "|") and self.factor_touches():
                raise self.error(self.last, "It is unclear how the bars pair up: write abs(...).")
            self.apply(np.abs, 1)
        return count

    def call(self, name: Token) -> None:
        exponent = self.exponent_of_function(name)
        if opener := self.take("(", "[", "{"):
            count = self.group(opener, is_list=True)
        else:
            count = 1
            self.bare_argument(name)
        arity, function = look_up(name.text)
        if name.text == "log" and count == 2:
            arity, function = 2, log_to_base
        elif name.text == "voigt" and count == 4:
            arity = 4
        repeats = count - 1 if function in ASSOCIATIVE and count > 1 else 1
        if count != arity and repeats == 1:
            takes = "1 argument" if arity == 1 else f"{arity} arguments"
            raise self.error(name, f"{name.text} takes {takes}, not {count}.")
        for _ in range(repeats):
            self.apply(operator.pow if function is np.power else function, arity)
        if exponent:
            self.steps.append(exponent)
            self.apply(operator.pow, 2)

    def exponent_of_function(self, name: Token) -> float | None:
        """Read the 2 of `sin²(x)` or `sin^2(x)`."""
        if self.next.kind is not TokenKind.SUPERSCRIPT and not self.take("^"):
            return None
        if not self.next.text.isdecimal() or not float(self.next.text):
            problem = f"Write a power as {name.text}(x)^n, and an inverse by its name, as asin(x)."
            raise self.error(self.next, problem)
        return float(self.advance().text)

    def bare_argument(self, name: Token) -> None:
        """Read the `2x` of `sin 2x cos y`."""
        problem = f"{name.text} is a function: write its argument in parentheses."
        if not _starts_operand(self.next):
            raise self.error(name, problem)
        self.power()
        while self.next.kind is not TokenKind.FUNCTION and self.factor_follows():
            if self.next.kind is TokenKind.SIGN:
                raise self.error(name, problem)
            self.power()
            self.apply(operator.mul, 2)
        if _is(self.next, "/"):
            raise self.error(name, problem)

    def refuse_index_in_parentheses(self, name: Token) -> None:
        """MATLAB's `x(1)` would otherwise be read as x times 1."""
        match [token.text for token in self.tokens[self.position : self.position + 3]]:
            case ["(", index, ")"] if index.isdecimal():
                problem = f"Write {name.text}{index} for a variable, or use '*' for a product."
                raise self.error(name, problem)

    def factor_follows(self) -> bool:
        """Whether the next token multiplies what came before, with no sign between them."""
        if _is(self.next, "|"):
            return not self.within_bars
        is_numeral = self.next.kind is TokenKind.NUMBER and self.next.text not in CONSTANTS
        return _starts_operand(self.next) and not is_numeral

    def factor_touches(self) -> bool:
        return self.factor_follows() and self.next.start == self.last.stop

    def follows_fraction(self, first: int) -> bool:
        """Whether the product from token `first` on is so far a coefficient, as in `1/2 x`."""
        if self.position - first > 4 or self.factor_touches():
            return False
        return all(
            t.text.isdecimal() or _is(t, "/", "-") for t in self.tokens[first : self.position]
        )

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    @property
    def last(self) -> Token:
        return self.tokens[self.position - 1]

    def advance(self) -> Token:
        self.position += 1
        return self.last

    def take(self, *signs: str) -> Token | None:
        return self.advance() if _is(self.next, *signs) else None

    def apply(self, function: Callable[..., Any], arity: int) -> None:
        append_operation(self.steps, function, arity)

    def error(self, token: Token, problem: str) -> FormulaError:
        return error_at(self.text, token.start, token.stop, problem)

    def missing_operand(self) -> FormulaError:
        if not self.text.strip():
            return FormulaError("The formula is empty.")
        where = "at the end" if self.next.kind is TokenKind.END else "here"
        return self.error(self.next, f"A number, a name or '(' is missing {where}.")

    def unexpected(self) -> FormulaError:
        token = self.next
        if token.kind is TokenKind.NUMBER:
            problem = "An operator is missing before this number."
        elif (
            token.text == ","
            and self.last.text.isdecimal()
            and self.tokens[self.position + 1].text[:1].isdecimal()
        ):
            problem = "Write numbers with a decimal point and no commas, as 1234.5."
        elif token.text == ",":
            problem = "A comma only separates a function's arguments. Give one formula at a time."
        elif token.text in _CLOSERS.values():
            problem = f"This {token.text!r} has no matching bracket before it."
        elif token.text in _RELATIONS:
            problem = "A comparison cannot stand inside brackets."
        else:
            problem = f"Unexpected {token.text!r}."
        return self.error(token, problem)


def _is(token: Token, *signs: str) -> bool:
    return token.kind is TokenKind.SIGN and token.text in signs


def _starts_operand(token: Token) -> bool:
    is_opener = _is(token, *_CLOSERS, *_ROOTS)
    return is_opener or token.kind in (TokenKind.NUMBER, TokenKind.VARIABLE, TokenKind.FUNCTION)
