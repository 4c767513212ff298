"""Kernels as machine code: built once, kept on disk as object files, and loaded once into this process."""

import hashlib
import importlib.metadata
import os
import sys
import threading
from collections.abc import Collection, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from nnkit.backends.cache import Cache
from nnkit.backends.numba.codegen.closures import Kernel
from nnkit.backends.numba.codegen.helpers import helped
from nnkit.backends.numba.codegen.target import Target, find_target
from nnkit.backends.numba.codegen.vectors import Code, Reg
from nnkit.errors import BackendUnavailableError
from nnkit.ir import scalar_ops
from nnkit.ir.dtypes import INT64

_ALLOWED_SYMBOLS = ("llvm.",)
"""A kernel calls nothing outside itself, so its object file needs neither numba nor Python."""

_loaded: dict[tuple[Kernel, Target], Any] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child that was forked in the middle of a build could never build again
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def addresses(kernels: Collection[Kernel], target: Target, store: Cache, cores: int) -> dict[Kernel, int]:
    """Where each kernel's code is. Building shows its progress if it takes a while."""
    with _lock:
        missing = []
        for kernel in kernels:
            if (kernel, target) not in _loaded:
                if code := store.get(_key(kernel, target)):
                    _load(kernel, target, code)
                else:
                    missing.append(kernel)
        if missing:
            from tqdm import tqdm

            missing.sort(key=lambda kernel: kernel.settings is not None)  # so that helpers seldom need to import numba
            with helped(partial(_fill, target=target, store=store), missing, cores):
                bar = tqdm(missing, "Building CPU kernels", unit="kernel", delay=1, leave=False, disable=_quiet())
                for kernel in bar:
                    _load(kernel, target, _code(kernel, target, store))
        return {kernel: _loaded[kernel, target]["entry"] for kernel in kernels}


def _code(kernel: Kernel, target: Target, store: Cache) -> bytes:
    key = _key(kernel, target)
    code = store.get(key)
    if code is None:
        code = _machine(kernel, target).emit_object(_module(kernel, target))
        store.put(key, code)
    return code


def _fill(kernels: Iterable[Kernel], target: Target, store: Cache) -> None:
    for kernel in kernels:
        _code(kernel, target, store)


def _quiet() -> bool | None:
    """`None` has tqdm draw only on a terminal, which a notebook is not."""
    return False if "ipykernel" in sys.modules else None


def assembly(kernel: Kernel, target: Target) -> str:
    """A kernel's machine code, for people to read."""
    with _lock:
        return str(_machine(kernel, target).emit_assembly(_module(kernel, target)))


def _built_for(kernel: Kernel, target: Target) -> Target:
    """Drivers are scalar code, so one build serves all targets."""
    return find_target("simd128") if kernel.settings is None else target


def _key(kernel: Kernel, target: Target) -> str:
    function = kernel.function
    sources = _fingerprint(Path(function.__code__.co_filename).parent)
    return f"{function.__module__}.{function.__name__} {kernel.settings} {_built_for(kernel, target)} {sources}"


@cache
def _fingerprint(folder: Path) -> str:
    """Covers all that shapes the code of the kernels in a folder."""
    files = [*sorted(folder.glob("*.py")), *sorted(Path(__file__).parent.glob("*.py")), Path(scalar_ops.__file__)]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return f"{digest} {sys.implementation.cache_tag} {llvmlite.__version__} {importlib.metadata.version('numba')}"


def _machine(kernel: Kernel, target: Target) -> Any:
    return _target_machine(_built_for(kernel, target))


@cache
def _target_machine(target: Target) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    cpu = {"avx512": "x86-64-v4", "avx2": "x86-64-v3"}.get(target.name, "")
    features = ",".join(f"+{feature}" for feature in target.features)
    return llvm.Target.from_triple(target.triple).create_target_machine(cpu, features, 2, "pic", "small", jit=True)


def _module(kernel: Kernel, target: Target) -> Any:
    machine = _machine(kernel, target)
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    if kernel.settings is None:
        from nnkit.backends.numba.codegen.jit import driver_module

        module, passes = driver_module(kernel), builder.getModulePassManager()
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name != "entry":
                symbol.linkage = "internal"
    else:  # it is written as it should run, and the full pipeline would take several times as long
        module, passes = llvm.parse_assembly(_write(kernel, target)), llvm.create_new_module_pass_manager()
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    module.verify()
    passes.run(module, builder)
    for symbol in (*module.functions, *module.global_variables):
        if symbol.is_declaration and not symbol.name.startswith(_ALLOWED_SYMBOLS):
            raise BackendUnavailableError(f"numba made {kernel.function.__name__} depend on {symbol.name}")
    return module


def _write(kernel: Kernel, target: Target) -> str:
    code = Code(target)
    arguments = [Reg(code, f"%a{index}", INT64, 1) for index in range(kernel.function.__code__.co_argcount - 1)]
    fields = [code.word(arguments[0], 1 + index) for index in range(len(kernel.record._fields))]  # type: ignore[attr-defined]
    kernel.function(code, kernel.record(*fields), *arguments[1:], **dict(kernel.settings or ()))
    return code.function(arguments)


@cache
def _linker() -> Any:
    """JITLink maps a kernel in one piece. The default linker may put its constants out of reach, and then aborts."""
    _target_machine(find_target("simd128"))
    return llvm.create_lljit_compiler(use_jit_link=True)


def _load(kernel: Kernel, target: Target, code: bytes) -> None:
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol("entry")
    loaded = _loaded[kernel, target] = library.link(_linker(), f"kernel{len(_loaded)}")
    loaded.detach()  # never unloaded, not even at exit: a worker thread may still be inside
