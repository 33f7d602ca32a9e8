"""The syntax tree of a function, and new code from that tree. Nothing here runs any code."""

import ast
import dis
import inspect
import linecache
from tokenize import TokenError
from types import CodeType
from typing import Any

from talweg.trace.cpython import nested_code


def definition(code: CodeType) -> Any:
    """Return the tree of `code`, or None unless its source is at hand and matches its bytecode."""
    for function in _definitions(code):
        if _operands(compiled(function, code)) == _operands(code):
            return function
    return None


def _definitions(code: CodeType) -> list[Any]:
    """Return the definitions in the source that `code` may have come from."""
    lines, first = linecache.getlines(code.co_filename), code.co_firstlineno
    try:
        if code.co_name == "<lambda>":
            nodes = ast.walk(ast.parse("".join(lines)))
            return [node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == first]
        block = inspect.getblock(lines[first - 1 :])
        opening = "if 1:\n" if block[0][0].isspace() else "\n"
        tree = ast.increment_lineno(ast.parse(opening + "".join(block)), first - 2)
    except (IndexError, SyntaxError, TokenError):
        return []
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)][:1]


def compiled(function: Any, original: CodeType) -> CodeType:
    """Return the code of `function`, with the same free variables as `original`. Nothing is run."""
    module: Any = ast.parse(f"def enclosing({', '.join(original.co_freevars)}): pass")
    module.body[0].body = [ast.Expr(function) if isinstance(function, ast.Lambda) else function]
    if isinstance(function, ast.FunctionDef) and function.name not in original.co_freevars:
        module.body[0].body.insert(0, ast.Global([function.name]))
    compiled = compile(
        ast.fix_missing_locations(module), original.co_filename, "exec", dont_inherit=True
    )
    return nested_code(nested_code(compiled)[0])[-1]


def _operands(code: CodeType) -> list[Any]:
    """Return the operands of the bytecode, without what depends on the surrounding source."""
    return [code.co_freevars] + [
        _operands(step.argval) if isinstance(step.argval, CodeType) else repr(step.argval)
        for step in dis.get_instructions(code)
        if step.opcode not in dis.hasjrel and step.opname not in ("PUSH_NULL", "EXTENDED_ARG")
    ]


def from_template(text: str, origin: ast.AST, **parts: Any) -> list[Any]:
    """Parse the template `text`, and substitute `parts` for the names given."""

    class Filler(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

        def visit_Expr(self, node: ast.Expr) -> Any:
            part = parts.get(getattr(node.value, "id", ""))
            return part if isinstance(part, list) else self.generic_visit(node)

    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, origin)
    return Filler().visit(tree).body
