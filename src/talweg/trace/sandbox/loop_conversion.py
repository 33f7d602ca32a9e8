"""Rewrites a function's loops and comprehensions so that they can be traced as scans.

    for x in xs: BODY    becomes    loop = LoopTracer(site, xs, lambda: (the names in BODY), ...)
                                    for x in loop: BODY

The closure makes the loop's variables cells, which `nested.loops.LoopTracer` reads and sets between
turns. It needs control back after each path, so a `break` or a `return` asks it first.
"""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

from talweg.trace.nested.loops.loop import Exit, Names
from talweg.trace.sandbox import if_conversion
from talweg.trace.sandbox.source import from_template

RUNTIME = "__loops__"
"""The name by which rewritten code finds `nested.loops.runtime`."""

_PREDICATED_STORE = f"{if_conversion.RUNTIME}.store"
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
_CONSUMERS = frozenset("sum fsum max min list fromiter".split())
"""Functions that take all items of a generator at once, so that a list serves as well."""


def _expression(text: str, origin: ast.AST, **parts: Any) -> Any:
    return from_template(f"{RUNTIME}.{text}", origin, **parts)[0].value


def _own_nodes(nodes: Iterable[ast.AST], opaque: tuple[type, ...] = _SCOPES) -> Iterator[Any]:
    """Yield these nodes and all within them, without entering the `opaque` ones."""
    for node in nodes:
        yield node
        if not isinstance(node, opaque):
            yield from _own_nodes(ast.iter_child_nodes(node), opaque)


def _reads(*nodes: ast.AST) -> set[str]:
    everything = list(_own_nodes(nodes, ()))
    updated = [node.target for node in everything if isinstance(node, ast.AugAssign)]
    names = [node for node in everything if isinstance(node, ast.Name)]
    return {name.id for name in names if not isinstance(name.ctx, ast.Store) or name in updated}


def _stores(*nodes: ast.AST) -> set[str]:
    own = list(_own_nodes(nodes, _SCOPES + _COMPREHENSIONS))
    names = {n.id for n in own if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}
    return names | {n.name for n in own if isinstance(n, ast.FunctionDef)}


def _exposed(body: list[ast.stmt], assigned: set[str]) -> set[str]:
    """Return the names that may be read before they are set. Adds to those surely `assigned`."""
    found: set[str] = set()
    for statement in body:
        if isinstance(statement, ast.If):
            sides = set(assigned), set(assigned)
            found |= _reads(statement.test) - assigned
            found |= _exposed(statement.body, sides[0]) | _exposed(statement.orelse, sides[1])
            assigned |= sides[0] & sides[1]
        elif isinstance(statement, ast.For):
            found |= _reads(statement.iter, *statement.orelse) - assigned
            found |= _exposed(statement.body, assigned | _stores(statement.target))
        else:
            found |= _reads(statement) - assigned
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.FunctionDef):
                assigned |= _stores(statement)
    return found


def annotate(function: ast.AST) -> None:
    """Give each loop the `names` that it uses, before other rewriting adds its own."""
    for scope in ast.walk(function):
        if not isinstance(scope, ast.FunctionDef):
            continue
        loops = [node for node in _own_nodes(scope.body) if isinstance(node, ast.For | ast.While)]
        for loop in loops:
            _annotate(loop, scope, loops)


def _annotate(loop: Any, function: ast.FunctionDef, loops: list[Any]) -> None:
    head = loop.target if isinstance(loop, ast.For) else loop.test
    inside = {id(node) for node in _own_nodes([head, *loop.body], ())}
    assigned = _stores(head, *loop.body)
    exposed = _reads(head) | _exposed(loop.body, surely_set := _stores(head))
    names = [n for n in ast.walk(function) if isinstance(n, ast.Name | ast.AugAssign)]
    names = [n for n in names if id(n) not in inside and not _is_rebound(n, loop, loops)]
    outside = _reads(*names)
    is_nested = any(loop in _own_nodes(other.body) for other in loops)
    needed = assigned & (outside | exposed if is_nested else outside)
    exits = any(isinstance(node, ast.Break | ast.Return) for node in _own_nodes(loop.body))
    exits |= isinstance(loop, ast.While)
    carried = exposed | (needed - surely_set)
    every, temporary, kept = (tuple(sorted(g)) for g in (assigned, assigned - carried, needed))
    loop.names = Names(every, temporary, kept, exits, only_repeats(loop))
    loop.mentions = sorted(assigned | _reads(head, *loop.body))


def only_repeats(node: ast.AST) -> bool:
    """Whether it is a loop that has no item, or does not read it."""
    is_unread = isinstance(node, ast.For) and _stores(node.target).isdisjoint(_reads(*node.body))
    return is_unread or isinstance(node, ast.While)


def _is_rebound(node: Any, loop: Any, loops: list[Any]) -> bool:
    """Whether a name is read in another loop that has it as its target, as a second `i` is."""
    others = (o for o in loops if isinstance(o, ast.For) and loop not in _own_nodes([o]))
    return isinstance(node, ast.Name) and any(
        node.id in _stores(other.target) and node in _own_nodes(other.body, ()) for other in others
    )


def _bound(loop: ast.While) -> tuple[ast.expr, ast.expr, bool] | None:
    """Return the counter, its limit and whether that is included, if the loop only counts up."""
    match loop.test:
        case ast.Compare(ast.Name(name) as counter, [ast.Lt() | ast.LtE() as op], [limit]):
            pass
        case _:
            return None
    steps = [s for s in loop.body if ast.unparse(s) in (f"{name} += 1", f"{name} = {name} + 1")]
    others = [statement for statement in loop.body if statement not in steps]
    nodes = list(_own_nodes(others))
    called = [n.func.value for n in nodes if isinstance(getattr(n, "func", None), ast.Attribute)]
    is_fixed = _reads(limit).isdisjoint(_stores(*loop.body) | _reads(*called))
    is_plain = all(ast.unparse(n.func) == "len" for n in ast.walk(limit) if isinstance(n, ast.Call))
    skips = any(isinstance(node, ast.Continue) for node in nodes)
    is_counted = len(steps) == 1 and name not in _stores(*others) and not skips
    is_bound = is_counted and is_fixed and is_plain
    return (counter, limit, isinstance(op, ast.LtE)) if is_bound else None


class _Exits(ast.NodeTransformer):
    """Rewrites the exits of one loop, whose inner loops have no `return` left."""

    def __init__(self, loop: str, value: str) -> None:
        self._loop, self._value, self.returns = loop, value, False

    def leave(self, how: Exit, origin: ast.AST) -> list[ast.stmt]:
        return from_template(f"if {self._loop}.leaves({how.value}): break\ncontinue", origin)

    def visit_Break(self, node: ast.Break) -> Any:
        return self.leave(Exit.BREAK, node)

    def visit_Return(self, node: ast.Return) -> Any:
        self.returns = True
        keep = from_template(f"{self._value} = V", node, V=node.value or ast.Constant(None))
        return keep + self.leave(Exit.RETURN, node)

    def visit_For(self, node: ast.AST) -> Any:
        return node

    visit_FunctionDef = visit_Lambda = visit_ClassDef = visit_For


class Rewriter(ast.NodeTransformer):
    """Rewrites a function that `annotate` has seen. `count` is how many loops it has found."""

    def __init__(self, file: str) -> None:
        self._file, self.count, self._depth = file, 0, 0

    def _site(self, node: Any) -> ast.Constant:
        return ast.Constant(f"{self._file}:{node.lineno}:{node.col_offset}")

    def visit_For(self, loop: Any) -> Any:
        bound = _bound(loop) if isinstance(loop, ast.While) else None
        self._depth += 1
        self.generic_visit(loop)
        self._depth -= 1
        self.count += 1
        name, value, turns = (f"__{word}{self.count}__" for word in ("loop", "value", "turns"))
        exits = _Exits(name, value)
        body = exits.visit(ast.Module(loop.body, [])).body
        names, mentions = loop.names, loop.mentions
        if exits.returns:
            names = *((*group, value) for group in names[:3]), *names[3:]
            mentions = [*mentions, value]
        if isinstance(loop, ast.For):
            before, items, target = [], self._iterable(loop.iter), loop.target
        else:
            parts = dict(zip("ABC", (*bound[:2], ast.Constant(bound[2])))) if bound else {}
            count = f"{RUNTIME}.counted(A, B, C)" if bound else "None"
            before = from_template(f"{turns} = {count}", loop, **parts)
            items = _expression(f"endless() if {turns} is None else {turns}", loop)
            target = ast.Name("__turn__", ast.Store())
            leave = exits.leave(Exit.TEST, loop)
            test = f"if {turns} is None and not T: L"
            body[:0] = from_template(test, loop.test, T=loop.test, L=leave)
        closure = f"lambda: [{', '.join(mentions)}]"
        text = f"""{name} = {RUNTIME}.LoopTracer(SITE, ITEMS, {closure}, NAMES)
for TARGET in {name}:
    try: BODY
    except {RUNTIME}.Error as __error__:
        if not {name}.absorbs(__error__): raise"""
        if exits.returns:
            text += f"\nif {name}.left_by({Exit.RETURN.value}): return {value}"
        if loop.orelse:
            text += f"\nif not {name}.left_by({Exit.BREAK.value}): OTHERWISE"
        literal = ast.parse(repr(tuple(names)), mode="eval").body
        given = {"SITE": self._site(loop), "NAMES": literal, "TARGET": target, "ITEMS": items}
        return before + from_template(text, loop, BODY=body, OTHERWISE=loop.orelse, **given)

    def visit_While(self, loop: ast.While) -> Any:
        return self.visit_For(loop)

    def _iterable(self, node: ast.expr) -> ast.expr:
        match node:
            case ast.Call(ast.Name("enumerate" | "zip" | "reversed"), args, keywords):
                function = _expression("combined", node)
                call = ast.Call(function, [node.func, *map(self._iterable, args)], keywords)
                return ast.copy_location(call, node)
        return node

    def visit_ListComp(self, node: Any) -> Any:
        self._depth += 1
        self.generic_visit(node)
        self._depth -= 1
        self.count += 1
        first = node.generators[0]
        items, first.iter = self._iterable(first.iter), from_template("[__item__]", node)[0].value
        each = ast.copy_location(ast.ListComp(node.elt, node.generators), node)
        text = "collect(SITE, lambda __item__: EACH, ITEMS)"
        return _expression(text, node, SITE=self._site(node), EACH=each, ITEMS=items)

    def visit_Call(self, call: ast.Call) -> Any:
        name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
        if name in _CONSUMERS and call.args and isinstance(first := call.args[0], ast.GeneratorExp):
            call.args[0] = ast.copy_location(ast.ListComp(first.elt, first.generators), first)
        self.generic_visit(call)
        if self._depth and name == "store" and ast.unparse(call.func) == _PREDICATED_STORE:
            call.args[1] = _expression("writable(C)", call, C=call.args[1])
        return call

    def visit_Subscript(self, node: ast.Subscript) -> Any:
        self.generic_visit(node)
        if not (self._depth and _reads(node.slice)) or isinstance(node.slice, ast.Tuple):
            return node
        if isinstance(node.ctx, ast.Load):
            return _expression(f"item(C, {RUNTIME}.key[K])", node, C=node.value, K=node.slice)
        if isinstance(node.ctx, ast.Store):
            node.value = _expression("writable(C)", node, C=node.value)
        return node
