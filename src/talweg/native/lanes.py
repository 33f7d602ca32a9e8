"""Operator overloading for scalar and SIMD values in LLVM IR, and helpers to emit loops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from talweg.native.internals.numba_core import has_fma

WIDTH = 8
"""Lanes in a vector, on every CPU, so that sums are always taken in the same order."""

BIT, BYTE, HALF_WORD, WORD = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)
SINGLE, DOUBLE = ir.FloatType(), ir.DoubleType()
POINTER = ir.PointerType()


def call_intrinsic(builder: Any, name: str, result: Any, *args: Any) -> Any:
    module = builder.module
    if name not in module.globals:
        ir.Function(module, ir.FunctionType(result, [arg.type for arg in args]), name)
    return builder.call(module.globals[name], args)


def suffix(kind: Any) -> str:
    """Return how the names of LLVM's intrinsics spell a type."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


def _arithmetic(for_floats: str, for_integers: str, reflected: bool = False) -> Any:
    def operator(self: "Lanes", other: Any) -> "Lanes":
        emit = getattr(self.builder, for_floats if self.is_float else for_integers)
        a, b = self.value, self.like(other).value
        return self.wrap(emit(b, a) if reflected else emit(a, b))

    return operator


def _comparison(sign: str) -> Any:
    def operator(self: "Lanes", other: Any) -> "Lanes":
        builder = self.builder
        floats = builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered
        emit = floats if self.is_float else builder.icmp_signed
        return self.wrap(emit(sign, self.value, self.like(other).value))

    return operator


class Lanes:
    """A scalar or a vector. Operators emit IEEE arithmetic, never contracted or reordered."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.is_vector = isinstance(value.type, ir.VectorType)
        self.element = value.type.element if self.is_vector else value.type
        self.is_float = not isinstance(self.element, ir.IntType)

    def wrap(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def like(self, other: Any, element: Any = None) -> "Lanes":
        """Broadcast a Python number to a constant of this width. Lanes pass through."""
        if isinstance(other, Lanes):
            return other
        return self.wrap(ir.Constant(self._type_with(element or self.element), other))

    def _type_with(self, element: Any) -> Any:
        return ir.VectorType(element, self.value.type.count) if self.is_vector else element

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", True)
    __truediv__ = _arithmetic("fdiv", "")
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> "Lanes":
        return self.wrap(self.builder.fneg(self.value))

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs")

    def intrinsic(self, name: str, *others: Any) -> "Lanes":
        kind = self.value.type
        args = [self.value, *(self.like(other).value for other in others)]
        return self.wrap(call_intrinsic(self.builder, f"llvm.{name}.{suffix(kind)}", kind, *args))

    def fma(self, factor: Any, term: Any) -> "Lanes":
        """Return `self * factor + term`, rounded once if the CPU can."""
        if has_fma():
            return self.intrinsic("fma", factor, term)
        return self * factor + term

    def select(self, if_set: Any, otherwise: Any) -> "Lanes":
        """Select by these bits. Two plain numbers are taken as floats."""
        model = next((v for v in (if_set, otherwise) if isinstance(v, Lanes)), None)
        model = model or self.like(0.0, DOUBLE)
        options = model.like(if_set).value, model.like(otherwise).value
        return self.wrap(self.builder.select(self.value, *options))

    def replaced_rarely(self, where: "Lanes", by: Callable[["Lanes"], "Lanes"]) -> "Lanes":
        """Return these lanes, or `by` of them `where` bits are set. It runs only if any is."""
        builder, usual = self.builder, self.builder.block
        with builder.if_then(where.any(), likely=False):
            replaced, rare = where.select(by(self), self), builder.block
        result = builder.phi(self.value.type)
        result.add_incoming(self.value, usual)
        result.add_incoming(replaced.value, rare)
        return self.wrap(result)

    def convert(self, instruction: str, element: Any) -> "Lanes":
        return self.wrap(getattr(self.builder, instruction)(self.value, self._type_with(element)))

    def bits(self) -> "Lanes":
        return self.convert("bitcast", WORD)

    def as_float(self) -> "Lanes":
        return self.convert("bitcast", DOUBLE)

    def any(self) -> Any:
        if not self.is_vector:
            return self.value
        name = f"llvm.vector.reduce.or.{suffix(self.value.type)}"
        return call_intrinsic(self.builder, name, BIT, self.value)

    def lane(self, index: "Lanes | int") -> "Lanes":
        position = index.value if isinstance(index, Lanes) else WORD(index)
        return self.wrap(self.builder.extract_element(self.value, position))

    def shuffle(self, order: list[int], then: "Lanes | None" = None) -> "Lanes":
        picks = ir.Constant(ir.VectorType(HALF_WORD, len(order)), order)
        return self.wrap(self.builder.shuffle_vector(self.value, (then or self).value, picks))

    def splat(self) -> "Lanes":
        return vector_of([self]).shuffle([0] * WIDTH)

    # An integer may be an address.

    def pointer(self) -> Any:
        return self.builder.inttoptr(self.value, POINTER)

    def load(self, kind: Any) -> "Lanes":
        return self.wrap(self.builder.load(self.pointer(), typ=kind, align=1))

    def store(self, value: "Lanes") -> None:
        self.builder.store(value.value, self.pointer(), align=1)


def word(builder: Any, number: int) -> Lanes:
    return Lanes(builder, WORD(number))


def vector_of(scalars: list[Lanes]) -> Lanes:
    builder = scalars[0].builder
    vector = ir.Constant(ir.VectorType(scalars[0].element, WIDTH), None)
    for index, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar.value, WORD(index))
    return Lanes(builder, vector)


def concatenate(parts: list[Lanes]) -> Lanes:
    """Return one vector with the lanes of all `parts`, whose number is a power of two."""
    if not (half := len(parts) // 2):
        return parts[0]
    first = concatenate(parts[:half])
    return first.shuffle(list(range(2 * first.value.type.count)), concatenate(parts[half:]))


def stack(builder: Any, size: int) -> Lanes:
    """Return the address of `size` bytes that last as long as the call being built."""
    with builder.goto_block(builder.function.entry_basic_block):
        builder.position_at_start(builder.function.entry_basic_block)
        memory = builder.alloca(ir.ArrayType(BYTE, size))
        memory.align = 64
        return Lanes(builder, builder.ptrtoint(memory, WORD))


@contextmanager
def counted_loop(
    stop: Lanes, step: int = 1, carried: dict[Any, Lanes] | None = None
) -> Iterator[Lanes]:
    """Emit a loop from 0 up to `stop`, and yield its counter.

    `carried` holds the loop-carried values. The body may replace them, and the last ones remain.
    """
    builder, carried = stop.builder, {} if carried is None else carried
    before = builder.block
    test, body, after = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    counter = builder.phi(WORD)
    counter.add_incoming(WORD(0), before)
    phis = {key: builder.phi(first.value.type) for key, first in carried.items()}
    for key, phi in phis.items():
        phi.add_incoming(carried[key].value, before)
        carried[key] = stop.wrap(phi)
    builder.cbranch((stop > stop.wrap(counter)).value, body, after)
    builder.position_at_end(body)
    yield stop.wrap(counter)
    counter.add_incoming(builder.add(counter, WORD(step)), builder.block)
    for key, phi in phis.items():
        phi.add_incoming(carried[key].value, builder.block)
        carried[key] = stop.wrap(phi)
    builder.branch(test)
    builder.position_at_end(after)
