"""The language of micro-kernels: Python code that, when it runs, writes one LLVM function.

A `Reg` is a value of that function: an int64 (a size, an offset or an address, always in bytes) or a vector. Its
operators write instructions. So a Python loop is unrolled, while `for i in code.range(n)` writes a loop.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from nnkit.backends.numba.codegen.target import Target
from nnkit.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType

NATIVE: dict[DType, DType] = {FLOAT16: np.dtype([("half", "u2")]), BFLOAT16: np.dtype([("bfloat", "u2")])}
"""Halves move as integers, since LLVM might call a library to move its own types. These stand for those types."""

_ELEMENTS = {BOOL: "i1", FLOAT32: "float", FLOAT64: "double", NATIVE[FLOAT16]: "half", NATIVE[BFLOAT16]: "bfloat"}


def _element(dtype: DType) -> str:
    return _ELEMENTS.get(dtype) or f"i{8 * dtype.itemsize}"


def _type(dtype: DType, lanes: int) -> str:
    return _element(dtype) if lanes == 1 else f"<{lanes} x {_element(dtype)}>"


def _arithmetic(floats: str, signed: str, unsigned: str = "", *, swap: bool = False) -> Callable[[Reg, Any], Reg]:
    def method(self: Reg, other: Reg | float) -> Reg:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        instruction = {"f": floats, "i": signed}.get(self.dtype.kind, unsigned or signed)
        dtype = BOOL if "cmp" in instruction else self.dtype
        return self.code.emit(dtype, self.lanes, f"{instruction} {a}, {b.name}")

    return method


class Reg:
    def __init__(self, code: Code, name: str, dtype: DType, lanes: int) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.is_number = False
        """Whether it is known to hold no NaN."""
        self.count: Reg | None = None
        """Of a mask that covers the first lanes: how many."""

    def __str__(self) -> str:
        return f"{_type(self.dtype, self.lanes)} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a Reg has no value while its code is being written; use code.when")

    def like(self, other: Reg | float) -> Reg:
        return other if isinstance(other, Reg) else self.code.constant(other, self.dtype, self.lanes)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__ = _arithmetic("", "sdiv", "udiv")  # toward zero
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lt__, __gt__ = (_arithmetic("fcmp olt", "icmp slt", "icmp ult", swap=swap) for swap in (False, True))
    __le__, __ge__ = (_arithmetic("fcmp ole", "icmp sle", "icmp ule", swap=swap) for swap in (False, True))
    equals = _arithmetic("fcmp oeq", "icmp eq")

    def __invert__(self) -> Reg:
        return self ^ -1

    def __neg__(self) -> Reg:
        return self.code.emit(self.dtype, self.lanes, f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def select(self, yes: Reg | float, no: Reg | float) -> Reg:
        """Chooses by this condition. One of the two must be a `Reg`."""
        model = yes if isinstance(yes, Reg) else no
        assert isinstance(model, Reg)
        return self.code.emit(model.dtype, model.lanes, f"select {self}, {model.like(yes)}, {model.like(no)}")

    def apply(self, intrinsic: str, *others: Reg | float) -> Reg:
        """One of LLVM's elementwise intrinsics."""
        return self.code.call(f"llvm.{intrinsic}", self.dtype, self.lanes, self, *map(self.like, others))

    def fma(self, factor: Reg | float, addend: Reg | float) -> Reg:
        return self.apply("fmuladd", factor, addend) if self.dtype.kind == "f" else self * factor + addend

    def convert(self, instruction: str, dtype: DType) -> Reg:
        return self.code.emit(dtype, self.lanes, f"{instruction} {self} to {_type(dtype, self.lanes)}")

    def view(self, dtype: DType) -> Reg:
        """The same bits as another type."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.code.emit(dtype, lanes, f"bitcast {self} to {_type(dtype, lanes)}")

    def shuffle(self, other: Reg, picks: Sequence[int]) -> Reg:
        """Lanes of this vector followed by the other."""
        order = ", ".join(f"i32 {pick}" for pick in picks)
        return self.code.emit(self.dtype, len(picks), f"shufflevector {self}, {other}, <{len(picks)} x i32> <{order}>")

    def spread(self, lanes: int = 0) -> Reg:
        """This scalar in every lane."""
        single = self.code.emit(self.dtype, 2, f"insertelement {_type(self.dtype, 2)} poison, {self}, i32 0")
        return single.shuffle(single, [0] * (lanes or self.code.lanes))

    def across(self, combine: Callable[[Reg, Reg], Reg]) -> Reg:
        """All lanes combined, in every lane."""
        total, distance = self, self.lanes
        while distance := distance // 2:
            total = combine(total, total.shuffle(total, [lane ^ distance for lane in range(self.lanes)]))
        return total

    def parts(self) -> list[Reg]:
        """A long vector as ones of the target's width."""
        lanes = self.code.lanes
        return [self.shuffle(self, range(start, start + lanes)) for start in range(0, self.lanes, lanes)]

    def bits(self) -> Reg:
        """A word with a bit for each lane of this condition."""
        packed = self.code.emit(INT64, 1, f"bitcast {self} to i{self.lanes}")
        return self.code.emit(INT64, 1, f"zext i{self.lanes} {packed.name} to i64")

    def all(self) -> Reg:
        """Whether this condition holds in every lane."""
        return self.code.call("llvm.vector.reduce.and", BOOL, 1, self)

    def lowest_bit(self) -> Reg:
        """Its position, in a word that is not zero."""
        return self.code.call("llvm.cttz", INT64, 1, self, "i1 true")

    def first(self) -> Reg:
        return self.code.emit(self.dtype, 1, f"extractelement {self}, i32 0")


def joined(parts: Sequence[Reg]) -> Reg:
    """Vectors as one long one. LLVM cuts it up again, with each operation on all parts before the next."""
    total = sum(part.lanes for part in parts)
    while len(parts) > 1:
        parts = [a.shuffle(b, range(2 * a.lanes)) for a, b in zip(parts[::2], [*parts[1::2], parts[-1]])]
    return parts[0] if parts[0].lanes == total else parts[0].shuffle(parts[0], range(total))


def across_each(vectors: list[Reg], combine: Callable[[Reg, Reg], Reg]) -> Reg:
    """Lane n combines all the lanes of vector n. Each round merges pairs of vectors."""
    lanes, distance = len(vectors), 1
    while len(vectors) > 1:
        own = [lane + lanes * bool(lane & distance) for lane in range(lanes)]
        other = [pick ^ distance for pick in own]
        vectors = [combine(a.shuffle(b, own), a.shuffle(b, other)) for a, b in zip(vectors[::2], vectors[1::2])]
        distance *= 2
    return vectors[0]


class Variable:
    """A value that a loop or a branch changes."""

    def __init__(self, initial: Reg) -> None:
        self._model = initial
        self._slot = initial.code.allocate(_type(initial.dtype, initial.lanes))
        self.value = initial

    @property
    def value(self) -> Reg:
        model = self._model
        return model.code.emit(model.dtype, model.lanes, f"load {_type(model.dtype, model.lanes)}, ptr {self._slot}")

    @value.setter
    def value(self, new: Reg) -> None:
        new.code.write(f"store {new}, ptr {self._slot}")


class Code:
    """The function being written."""

    def __init__(self, target: Target) -> None:
        self.target, self.lanes = target, target.lanes
        self.vector_bytes = 4 * target.lanes
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def _name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def write(self, line: str) -> None:
        self._lines.append(line)

    def emit(self, dtype: DType, lanes: int, instruction: str) -> Reg:
        result = Reg(self, f"%{self._name()}", dtype, lanes)
        self.write(f"{result.name} = {instruction}")
        return result

    def call(self, function: str, dtype: DType, lanes: int, *arguments: Reg | str) -> Reg:
        """An intrinsic, which LLVM declares by itself."""
        return self.emit(dtype, lanes, f"call {_type(dtype, lanes)} @{function}({', '.join(map(str, arguments))})")

    def constant(self, value: float, dtype: DType = FLOAT32, lanes: int = 0) -> Reg:
        if dtype in NATIVE:
            text = str(np.asarray(value, dtype).view(np.int16))
        else:
            text = str(int(value) & 1 if dtype == BOOL else int(value)) if dtype.kind != "f" else _hex(value, dtype)
        lanes = lanes or self.lanes
        result = Reg(self, text if lanes == 1 else f"splat ({_element(dtype)} {text})", dtype, lanes)
        result.is_number = value == value
        return result

    def index(self, value: Reg | int) -> Reg:
        return value if isinstance(value, Reg) else self.constant(value, INT64, 1)

    def lane_numbers(self, dtype: DType) -> Reg:
        numbers = ", ".join(f"{_element(dtype)} {lane}" for lane in range(self.lanes))
        return Reg(self, f"<{numbers}>", dtype, self.lanes)

    def first_lanes(self, count: Reg) -> Reg:
        """The mask of a vector of which only `count` elements exist."""
        count = count.apply("smin", self.lanes)
        mask = self.lane_numbers(INT32) < count.convert("trunc", INT32).spread()
        mask.count = count
        return mask

    def row_masks(self, vectors: int, width: Reg | None) -> list[Reg | None]:
        """For so many neighbouring vectors. With a `width`, the last one ends there."""
        last = None if width is None else self.first_lanes(width - (vectors - 1) * self.lanes)
        return [None] * (vectors - 1) + [last]

    # Memory

    def allocate(self, kind: str) -> str:
        name = f"%{self._name()}"
        self._slots.append(f"{name} = alloca {kind}, align 64")
        return name

    def buffer(self, size: int) -> Reg:
        """The address of so many bytes on the stack."""
        return self.emit(INT64, 1, f"ptrtoint ptr {self.allocate(f'[{size} x i8]')} to i64")

    def _pointer(self, address: Reg) -> str:
        return "ptr " + self.emit(INT64, 1, f"inttoptr {address} to ptr").name

    def _pointers(self, address: Reg, step: Reg) -> str:
        offsets = self.lane_numbers(INT64) * step.spread() if step.lanes == 1 else step
        return (
            f"<{self.lanes} x ptr> "
            + self.emit(INT64, 1, f"getelementptr i8, {self._pointer(address)}, {offsets}").name
        )

    def word(self, table: Reg, position: Reg | int) -> Reg:
        return self.load(table + position * 8, INT64, lanes=1)

    def load(
        self, address: Reg, dtype: DType = FLOAT32, mask: Reg | None = None, *, lanes: int = 0, step: Reg | None = None
    ) -> Reg:
        """A vector whose elements are adjacent, or `step` bytes apart, or at the offsets in a vector `step`.

        Lanes outside the mask read as zero.
        """
        if dtype == BOOL:
            return self.load(address, np.dtype(np.uint8), mask, lanes=lanes, step=step) > 0
        lanes = lanes or self.lanes
        if mask is None and step is None:
            return self.emit(dtype, lanes, f"load {_type(dtype, lanes)}, {self._pointer(address)}, align 1")
        how, where = ("load", self._pointer(address)) if step is None else ("gather", self._pointers(address, step))
        mask = self.constant(1, BOOL) if mask is None else mask
        return self.call(f"llvm.masked.{how}", dtype, lanes, where, mask, self.constant(0, dtype))

    def broadcast(self, address: Reg, dtype: DType = FLOAT32) -> Reg:
        return self.load(address, dtype, lanes=1).spread()

    def store(self, address: Reg, value: Reg, mask: Reg | None = None, *, step: Reg | None = None) -> None:
        if value.dtype == BOOL:
            value = value.convert("zext", np.dtype(np.uint8))
        if mask is None and step is None:
            return self.write(f"store {value}, {self._pointer(address)}, align 1")
        if step is None and mask is not None and mask.count is not None and self.target.name != "avx512":
            return self._store_first(address, value, mask.count)
        how, where = ("store", self._pointer(address)) if step is None else ("scatter", self._pointers(address, step))
        self.write(
            f"call void @llvm.masked.{how}({value}, {where}, {self.constant(1, BOOL) if mask is None else mask})"
        )

    def _store_first(self, address: Reg, value: Reg, count: Reg) -> None:
        """As two pieces that overlap. Before AVX-512, a masked store takes a dozen cycles or a branch for each lane."""
        item, spare = value.dtype.itemsize, self.buffer(value.lanes * value.dtype.itemsize)
        self.store(spare, value)
        for piece in (1 << n for n in range(value.lanes.bit_length() - 1)):
            with self.when((count > piece - (piece == 1)) & (count <= 2 * piece)):
                for offset in (0, (count - piece) * item):
                    self.store(address + offset, self.load(spare + offset, value.dtype, lanes=piece))

    def prefetch(self, address: Reg, level: int) -> None:
        """Asks for a line to be brought into that level of cache. Any address is safe."""
        self.write(f"call void @llvm.prefetch({self._pointer(address)}, i32 0, i32 {4 - level}, i32 1)")

    # Control flow

    @contextmanager
    def when(self, condition: Reg) -> Iterator[None]:
        inside, after = self._name(), self._name()
        self.write(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.write(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self, condition: Callable[[], Reg], *, at_least_once: bool = False) -> Iterator[None]:
        """A while loop."""
        inside, after = self._name(), self._name()
        branch = f", label %{inside}, label %{after}"
        self.write(f"br label %{inside}" if at_least_once else f"br {condition()}{branch}")
        self.write(f"{inside}:")
        yield
        self.write(f"br {condition()}{branch}\n{after}:")

    def range(
        self, start: Reg | int, stop: Reg | int, step: Reg | int = 1, *, never_empty: bool = False
    ) -> Iterator[Reg]:
        counter = Variable(self.index(start))
        with self.repeat(lambda: counter.value < stop, at_least_once=never_empty):
            current = counter.value
            yield current
            counter.value = current + step

    def along(self, start: Reg | int, stop: Reg) -> Iterator[tuple[Reg, Reg | None]]:
        """Each vector of a row, as its first element and its mask: the whole ones, then what is left."""
        whole = stop - ((stop - start) & (self.lanes - 1))
        for position in self.range(start, whole, self.lanes):
            yield position, None
        with self.when(whole < stop):
            yield whole, self.first_lanes(stop - whole)

    def function(self, arguments: Sequence[Reg]) -> str:
        """The finished LLVM IR."""
        attributes = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "no-builtins"'
        body = "\n".join([*self._slots, *self._lines])
        return f"define void @entry({', '.join(map(str, arguments))}) {attributes} {{\n{body}\nret void\n}}"


def _hex(value: float, dtype: DType) -> str:
    return "0x" + struct.pack(">d", float(dtype.type(value))).hex()
