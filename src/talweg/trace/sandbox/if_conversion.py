"""If-conversion: rewrites a function's branches for predication (see `record.predication`).

A guard suits a branch whose outcome seldom changes. But where a loop branches at each data point,
some guard fails at nearly every step of a run. Such a function is rewritten from its source, if
that is available and still matches its bytecode. Branches that do more than assign, append, return
or continue keep their guards.
"""

import ast
import dis
from functools import lru_cache
from types import CodeType
from typing import Any

from talweg.trace.cpython import nested_code
from talweg.trace.sandbox.source import from_template

RUNTIME = "__predication__"
"""The name by which rewritten code finds `record.predication`."""

_MUTATORS = frozenset(
    """append appendleft extend insert pop popleft popitem remove clear sort reverse update add
    discard setdefault next setattr setitem send fill put copyto fill_diagonal at""".split()
)
_STORES = {dis.opmap[name] for name in dis.opmap if name.startswith(("STORE_", "DELETE_"))} - {
    code for name, code in dis.opmap.items() if "FAST" in name
}
_RESULT = "__result__"


@lru_cache(maxsize=1024)
def may_mutate(code: CodeType) -> bool:
    """Whether `code` may change an object, and so must not run speculatively."""
    stores = {dis.opname[opcode] for opcode in _STORES.intersection(code.co_code[::2])}
    if not code.co_freevars:
        stores.discard("STORE_DEREF")
    return bool(stores or _MUTATORS.intersection(code.co_names)) or any(
        map(may_mutate, nested_code(code))
    )


def convert(function: Any, code: CodeType) -> list[int]:
    """Convert the branches in the tree of `code`, and return the lines of their tests."""
    mutates = any(
        may_mutate(inner) and not inner.co_name.startswith("<") for inner in nested_code(code)
    )
    if mutates or any(
        isinstance(node, ast.NamedExpr | ast.Nonlocal) for node in ast.walk(function)
    ):
        return []
    rewriter = _Rewriter()
    rewriter.visit(function)
    return rewriter.lines


def _expression(text: str, origin: ast.AST, **parts: Any) -> Any:
    return from_template(f"{RUNTIME}.{text}", origin, **parts)[0].value


def _is_append(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(), "append"), [_], [])):
            return True
    return False


def _is_pure(node: ast.AST) -> bool:
    names = (getattr(part, "attr", None) or getattr(part, "id", None) for part in ast.walk(node))
    return _MUTATORS.isdisjoint(names)


def _targets(statement: ast.stmt) -> list[Any]:
    return [n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store)]


def _can_predicate(statement: Any) -> bool:
    """Whether a statement may run speculatively, on a side that is not taken."""
    match statement:
        case ast.If(test, body, orelse):
            return _is_pure(test) and all(map(_can_predicate, body + orelse))
        case ast.Assign([ast.Subscript() as target], _) | ast.AugAssign(ast.Subscript() as target):
            return _is_pure(statement) and not any(
                isinstance(n, ast.Slice) for n in ast.walk(target)
            )
        case ast.Assign() | ast.AugAssign():
            stored = _targets(statement)
            return _is_pure(statement) and all(isinstance(n, ast.Name | ast.Tuple) for n in stored)
    return isinstance(statement, ast.Pass) or (
        _is_append(statement) and _is_pure(statement.value.args[0])
    )


def _without_exits(body: list[Any], exit_type: type[ast.stmt]) -> list[Any] | None:
    """Return `body` with each early `return` or `continue` as an `else`, or None if that fails."""
    for i, statement in enumerate(body):
        if isinstance(statement, exit_type):
            value = getattr(statement, "value", None) or ast.Constant(None)
            text = f"{_RESULT} = VALUE" if exit_type is ast.Return else "pass"
            return body[:i] + from_template(text, statement, VALUE=value)
        if isinstance(statement, ast.If) and any(
            isinstance(n, exit_type) for n in ast.walk(statement)
        ):
            sides, rest = [statement.body, statement.orelse], body[i + 1 :]
            if rest and not any(_always_exits(side, exit_type) for side in sides):
                return None
            ends = [side if _always_exits(side, exit_type) else side + rest for side in sides]
            first, second = (_without_exits(end, exit_type) for end in ends)
            if first is None or second is None:
                return None
            merged = ast.copy_location(ast.If(statement.test, first, second), statement)
            return [*body[:i], merged] if _can_predicate(merged) else None
    return body


def _always_exits(body: list[Any], exit_type: type) -> bool:
    last = body[-1] if body else None
    if isinstance(last, ast.If):
        return _always_exits(last.body, exit_type) and _always_exits(last.orelse, exit_type)
    return isinstance(last, exit_type)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.lines: list[int] = []  # Of the tests that have been converted.
        self._depth = 0  # Of converted branches around the current statement.
        self._assigned: set[str] = set()

    def visit_FunctionDef(self, function: ast.FunctionDef) -> Any:
        outer, self._assigned = self._assigned, set()
        if _always_exits(function.body, ast.Return) and (
            body := _without_exits(function.body, ast.Return)
        ):
            function.body = body + from_template(f"return {_RESULT}", function.body[-1])
        self.generic_visit(function)
        given = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        for name in self._assigned - given:
            function.body[:0] = from_template(f"{name} = {RUNTIME}.UNSET", function)
        self._assigned = outer
        return function

    def visit_For(self, loop: ast.For) -> Any:
        loop.body = _without_exits(loop.body, ast.Continue) or loop.body
        return self.generic_visit(loop)

    def visit_If(self, statement: ast.If) -> Any:
        if not _can_predicate(statement):
            return self.generic_visit(statement)
        stored = _targets(statement)
        comprehensions = [n for n in ast.walk(statement) if isinstance(n, ast.comprehension)]
        inner = {id(n) for comprehension in comprehensions for n in ast.walk(comprehension)}
        names = sorted({n.id for n in stored if isinstance(n, ast.Name) and id(n) not in inner})
        self._assigned.update(names)
        self._note(statement.test)
        branch, variables = f"__branch{len(self.lines)}__", "".join(f"{name}, " for name in names)
        test, statement.test = self._test(statement.test), ast.Constant(None)
        self._depth += 1
        self.generic_visit(statement)
        self._depth -= 1
        text = f"""{branch} = {RUNTIME}.PredicatedIf(TEST, {variables})
if {branch}.first: FIRST
({variables}) = {branch}.switch({variables})
if {branch}.second: SECOND
({variables}) = {branch}.join({variables})"""
        sides = [
            side or from_template("pass", statement) for side in (statement.body, statement.orelse)
        ]
        return from_template(text, statement, TEST=test, FIRST=sides[0], SECOND=sides[1])

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _is_pure(node):
            return self.generic_visit(node)
        self._note(node.test)
        test, first, second = self._test(node.test), self.visit(node.body), self.visit(node.orelse)
        return _expression("choose(T, lambda: A, lambda: B)", node, T=test, A=first, B=second)

    def visit_Expr(self, statement: Any) -> Any:
        self.generic_visit(statement)
        if self._depth and _is_append(statement):
            call = statement.value
            statement.value = _expression("append(L, V)", call, L=call.func.value, V=call.args[0])
        return statement

    def visit_Assign(self, statement: ast.Assign) -> Any:
        self.generic_visit(statement)
        return self._store(statement, statement.targets[0], statement.value)

    def visit_AugAssign(self, statement: Any) -> Any:
        self.generic_visit(statement)
        if not isinstance(target := statement.target, ast.Subscript):
            return statement
        old = ast.Subscript(target.value, target.slice, ast.Load())
        return self._store(statement, target, ast.BinOp(old, statement.op, statement.value))

    def _note(self, test: ast.expr) -> None:
        self.lines += range(test.lineno, (test.end_lineno or test.lineno) + 1)

    def _store(self, statement: ast.stmt, target: ast.expr, value: ast.expr) -> Any:
        if not (self._depth and isinstance(target, ast.Subscript)):
            return statement
        text = f"{RUNTIME}.store(V, C, K)"
        return from_template(text, statement, V=value, C=target.value, K=target.slice)

    def _test(self, test: Any) -> Any:
        """Return a test without the branches that `and`, `or`, `not` and `a < x < b` hide."""
        match test:
            case ast.Compare(left, [first, *others], [middle, *rest]) if others:
                halves: Any = [
                    ast.Compare(left, [first], [middle]),
                    ast.Compare(middle, others, rest),
                ]
                return self._test(ast.copy_location(ast.BoolOp(ast.And(), halves), test))
            case ast.UnaryOp(ast.Not(), operand):
                return _expression("negate(A)", test, A=self._test(operand))
            case ast.BoolOp(op, [first, *others]):
                later = ast.copy_location(ast.BoolOp(op, others), test) if others[1:] else others[0]
                name = "both" if isinstance(op, ast.And) else "either"
                return _expression(
                    f"{name}(A, lambda: B)", test, A=self._test(first), B=self._test(later)
                )
        return self.visit(test)
