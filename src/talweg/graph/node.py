"""Nodes, primitives and the graph, which eliminates common subexpressions by hash-consing."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int, ...]
Operand: TypeAlias = "Node | float"


class Unsupported(Exception):
    """A graph cannot express this operation, or its derivative."""


@dataclass(eq=False, slots=True)
class Op:
    """A primitive, with one derivative rule for each operand, or None where that is zero.

    An elementwise rule takes the operands and the result, and returns a partial derivative.
    Any other takes the node and its cotangent, and returns the operand's cotangent.
    """

    name: str
    rules: tuple[Callable[..., Any] | None, ...] = ()
    elementwise: bool = False
    compute: Callable[..., Any] | None = None
    """What an elementwise operation means: a ufunc, or a function of floats."""
    has_value_operand: bool = False
    """Whether an extra last operand supplies the value. Differentiation ignores that operand."""
    push: Callable[..., Any] | None = None
    """For an operation with several results, which `OUTPUT` selects, in place of `rules`: takes
    the node and its operands' tangents, and returns those of its results. None stands for zero."""
    pull: Callable[..., Any] | None = None
    """Its reverse rule: takes the node, its results' cotangents, whether each operand is active
    and the inputs of the sweep. Returns operands or inputs, each with a term of its cotangent."""

    def __repr__(self) -> str:
        return self.name


INPUT = Op("input")  # detail: whatever names it to the code that runs the graph
CONSTANT = Op("constant")  # detail: the float in every element
LITERAL = Op("literal")  # detail: its place in `Graph.literals`
OUTPUT = Op("output")  # detail: which result of its operand, whose detail lists their `shapes`

UFUNCS: dict[Any, Callable[..., "Node"]] = {}
"""How each ufunc is applied to nodes."""


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Callable[["Node", Any], "Node"]:
    def operator(self: "Node", other: Any) -> "Node":
        if type(other) is not Node:
            if not isinstance(other, float | int | np.ndarray):
                return NotImplemented
            other = self.graph.node(other)
        return UFUNCS[ufunc](other, self) if reflected else UFUNCS[ufunc](self, other)

    return operator


class Node:
    """An array of float64 that a graph computes. Booleans are 1 and 0.

    Operators and NumPy's ufuncs apply to nodes; but `==` is identity, so write `np.equal`.
    """

    __slots__ = ("detail", "graph", "index", "op", "operands", "shape", "size", "varies")

    def __init__(
        self, graph: "Graph", op: Op, operands: tuple["Node", ...], shape: Shape, detail: Any
    ) -> None:
        self.graph, self.op, self.operands = graph, op, operands
        self.shape, self.detail = shape, detail
        self.size = math.prod(shape) if shape else 1
        self.index = len(graph.nodes)
        self.varies = False
        """Whether it is active: it depends on more than data that stay as they were traced."""
        for operand in operands:
            if operand.varies:
                self.varies = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op} {self.shape} #{self.index}>"

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **_: Any) -> Any:
        return UFUNCS[ufunc](*map(self.graph.node, inputs))

    def __neg__(self) -> "Node":
        return UFUNCS[np.negative](self)

    def __abs__(self) -> "Node":
        return UFUNCS[np.absolute](self)

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __lt__, __gt__ = _operator(np.less), _operator(np.less, True)
    __le__, __ge__ = _operator(np.less_equal), _operator(np.less_equal, True)


class Graph:
    """Nodes in topological order. Equal computations share one node."""

    def __init__(self, variables: int = 0, is_for_a_loop: bool = False) -> None:
        self.variables = variables
        """Their number, which is the cost of a finite-difference gradient in function calls."""
        self.is_for_a_loop = is_for_a_loop
        """Whether it will be scalarised, so that it must not call a library routine."""
        self.nodes: dict[tuple[Any, ...], Node] = {}
        self.literals: list[np.ndarray] = []
        self.failures: list[Node] = []
        """The guards: scalars that are 0 wherever the graph equals the function that was traced."""
        self.fallback_guards: set[Node] = set()
        """The `failures` that come from `fall_back_where`, and not from a branch."""
        self.breakdowns: list[Node] = []
        """Scalars that are not 0 where a solver has broken down, so that the point is undefined."""
        self.is_nested = False
        """Whether some node holds a subgraph (see `graph.nested`)."""
        self.precision = 0.0
        """The relative jumps in its values where an adaptive solver changes its steps, if any."""
        self.has_bisection = False
        """Whether a bisection of the user's is finished as a root, and so more precisely."""
        self.extensions: dict[Node, list[tuple[Node, list[Node]]]] = {}
        """For such a node: others that compute its results and more, each with those results."""
        self.running_sums: dict[Node, tuple[Node, int]] = {}
        """For a node that is a cumulative sum, the terms and the axis."""
        self.memo: dict[Any, Any] = {}
        """For transforms whose results hash-consing would not recognise as equal."""

    def make(self, op: Op, operands: tuple[Node, ...], shape: Shape, detail: Any = None) -> Node:
        key = (op, operands, shape, detail)
        node = self.nodes.get(key)
        if node is None:
            node = self.nodes[key] = Node(self, op, operands, shape, detail)
        return node

    def input(self, name: Any, shape: Shape, varies: bool = True) -> Node:
        node = self.make(INPUT, (), shape, name)
        node.varies = varies
        return node

    def placeholder(self, shape: Shape = ()) -> Node:
        """Return a new input, such as an argument of a subgraph."""
        return self.input(("placeholder", len(self.nodes)), shape)

    def constant(self, value: float, shape: Shape = ()) -> Node:
        # As a key, -0.0 would pass for 0.0, and NaN never equals itself.
        key = (CONSTANT, shape, value if value and value == value else repr(float(value)))
        node = self.nodes.get(key)
        if node is None:
            node = self.nodes[key] = Node(self, CONSTANT, (), shape, float(value))
        return node

    def node(self, value: Any) -> Node:
        """Return a node, a number or an array of numbers as a node."""
        if type(value) is Node:
            return value
        if isinstance(value, float | int):
            return self.constant(value)
        array = np.array(value, dtype=np.float64, order="C")
        if array.size <= 1:
            return self.constant(array.sum(), array.shape)
        self.literals.append(array)
        return self.make(LITERAL, (), array.shape, len(self.literals) - 1)


def ancestors(outputs: Iterable[Node], since: int = 0) -> list[Node]:
    """Return `outputs` and all that they are computed from, operands first.

    The search does not go past nodes with an index below `since`.
    """
    found = set(outputs)
    worklist = list(found)
    while worklist:
        node = worklist.pop()
        for operand in node.operands if node.index >= since else ():
            if operand not in found:
                found.add(operand)
                worklist.append(operand)
    return sorted(found, key=_INDEX)


_INDEX = attrgetter("index")


def dependents(outputs: Iterable[Node], sources: Collection[Node]) -> list[Node]:
    """Return the ancestors of `outputs` that are `sources` or computed from them, in order."""
    found: dict[Node, None] = {}
    reached = set(sources)
    for node in ancestors(outputs, min(map(_INDEX, reached), default=0)):
        if node in reached or not reached.isdisjoint(node.operands):
            reached.add(node)
            found[node] = None
    return list(found)


def results_of(node: Node) -> list[Node]:
    """Return the results of an operation that has several."""
    shapes = enumerate(node.detail.shapes)
    return [node.graph.make(OUTPUT, (node,), shape, i) for i, shape in shapes]
