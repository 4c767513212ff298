"""Drivers as LLVM IR, by way of numba. Nothing else imports numba, which takes longer than loading a whole model."""

import inspect
import types as python_types
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nnkit.backends.numba.codegen import closures
from nnkit.backends.numba.codegen.closures import Kernel
from nnkit.errors import BackendUnavailableError

WORD = ir.IntType(64)
OPTIONS = {"error_model": "numpy", "boundscheck": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

_compiled: dict[object, Any] = {}
"""What stands for each Python function inside a driver."""


def _implements(stub: Callable[..., Any], result: Any = types.void) -> Callable[[Callable[..., Any]], None]:
    """The decorated function writes the stub's code, given an IR builder and int64 arguments."""

    def declare(write: Callable[..., Any]) -> None:
        def typer(context: Any, *arguments: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
                values = numba.core.cgutils.unpack_tuple(builder, packed[0])
                words = [context.cast(builder, value, kind, types.int64) for value, kind in zip(values, arguments)]
                value = write(builder, *words)
                return context.get_dummy_value() if result is types.void else value

            return result(types.StarArgTuple.from_types(arguments)), generate

        _compiled[stub] = intrinsic(typer)

    return declare


def _at(builder: Any, address: Any, index: Any = WORD(0)) -> Any:  # noqa: B008
    return builder.inttoptr(builder.add(address, builder.mul(index, WORD(8))), WORD.as_pointer())


def _call(builder: Any, function: Any, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(function, kind.as_pointer()), arguments)


@_implements(closures.call)
def _(builder: Any, closure: Any, *arguments: Any) -> None:
    _call(builder, builder.load(_at(builder, closure)), ir.VoidType(), closure, *arguments)


@_implements(closures.word, types.int64)
def _(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(_at(builder, address, index))


@_implements(closures.set_word)
def _(builder: Any, address: Any, index: Any, value: Any) -> None:
    builder.store(value, _at(builder, address, index))


@_implements(closures.acquire, types.int64)
def _(builder: Any, address: Any) -> Any:
    return builder.load_atomic(_at(builder, address), "acquire", 8)


@_implements(closures.publish)
def _(builder: Any, address: Any, value: Any) -> None:
    builder.store_atomic(value, _at(builder, address), "release", 8)


@_implements(closures.atomic_add)
def _(builder: Any, address: Any, amount: Any) -> None:
    builder.atomic_rmw("add", _at(builder, address), amount, "acq_rel")


@_implements(closures.swap_if, types.boolean)
def _(builder: Any, address: Any, expected: Any, value: Any) -> Any:
    return builder.extract_value(builder.cmpxchg(_at(builder, address), expected, value, "acq_rel", "acquire"), 1)


@_implements(closures.pause)
def _(builder: Any) -> None:
    instruction = {"x86_64": "pause", "aarch64": "yield", "arm64": "yield"}.get(
        llvm.get_triple_parts(builder.module.triple).Arch, ""
    )
    builder.asm(ir.FunctionType(ir.VoidType(), []), instruction, "", [], side_effect=True)


@_implements(closures.clock, types.int64)
def _(builder: Any, function: Any) -> Any:
    result = numba.core.cgutils.alloca_once(builder, WORD)
    _call(builder, function, ir.IntType(32), result)
    return builder.load(result)


def _jitted(function: Any) -> Any:
    """A copy of a function in which every Python function that it calls is compiled too."""
    if function not in _compiled:
        scope = dict(function.__globals__)
        for name in function.__code__.co_names:
            if inspect.isfunction(scope.get(name)):
                scope[name] = _jitted(scope[name])
        _compiled[function] = numba.njit(python_types.FunctionType(function.__code__, scope), **OPTIONS)
    return _compiled[function]


def driver_module(kernel: Kernel) -> llvm.ModuleRef:
    """A module whose function `entry(closure, *ints)` reads the record and runs the driver."""
    if numba.config.DISABLE_JIT:
        raise BackendUnavailableError("NUMBA_DISABLE_JIT is set, so numba compiles nothing; unset it")
    fields = len(kernel.record._fields)  # type: ignore[attr-defined]
    count = kernel.function.__code__.co_argcount
    signature = (types.NamedUniTuple(types.int64, fields, kernel.record), *[types.int64] * (count - 1))
    dispatcher = _jitted(kernel.function)
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]

    module = compiled.target_context.create_module("entry")
    entry = ir.Function(module, ir.FunctionType(WORD, [WORD] * count), "entry")
    builder = ir.IRBuilder(entry.append_basic_block())
    closure, *arguments = entry.args
    record = [builder.load(_at(builder, closure, WORD(1 + index))) for index in range(fields)]
    packed = compiled.target_context.make_tuple(builder, signature[0], record)
    result = compiled.target_context.call_internal_no_propagate(
        builder, compiled.fndesc, compiled.signature, [packed, *arguments]
    )[1]
    builder.ret(result if result.type == WORD else WORD(0))
    linked = llvm.parse_assembly(compiled.library.get_llvm_str())
    linked.link_in(llvm.parse_assembly(str(module)))
    return linked
