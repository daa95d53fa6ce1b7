"""Run the event loop as machine code, from a cache.

Numba's own cache would need Numba, whose import and initialization take longer than simulating 500,000 jobs. So the
cache holds an object file, which llvmlite alone can load.
"""

import contextlib
import ctypes
import dataclasses
import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from corehours.common.atomic_write import replace_atomically
from corehours.common.directories import get_user_directory
from corehours.errors import log_note
from corehours.simulation.inputs import Floats, Integers
from corehours.simulation.loop.state import State
lazy from corehours.simulation import compiler

_SYMBOL = "corehours_process_events"
_PACKAGE_DIRECTORY = Path(__file__).parent
_SCALAR_TYPES: dict[Any, Any] = {int: ctypes.c_int64, float: ctypes.c_double}
_ELEMENT_TYPES: dict[Any, Any] = {Integers: np.int64, Floats: np.float64}
_LOAD_LOCK = threading.Lock()


class _NativeState(ctypes.Structure):
    _fields_ = tuple(
        (field.name, _SCALAR_TYPES.get(field.type, ctypes.c_void_p)) for field in dataclasses.fields(State)
    )


def run_loop(state: State) -> None:
    """Process all events. The results are in the arrays of `state`. Other threads run meanwhile."""
    native_state = _NativeState()
    for field in dataclasses.fields(State):
        value = getattr(state, field.name)
        if element_type := _ELEMENT_TYPES.get(field.type):
            if value.dtype != element_type or not value.flags.c_contiguous:
                raise TypeError(f"State.{field.name} must be a contiguous array of {element_type.__name__}")
            value = value.ctypes.data
        setattr(native_state, field.name, value)
    with _LOAD_LOCK:
        process_events, _ = _load_loop()
    while process_events(ctypes.byref(native_state)):
        pass  # Python raises KeyboardInterrupt here.


@cache
def _load_loop() -> tuple[Callable[[Any], int], object]:
    """Return the compiled function, and the engine that owns its memory."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target_machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=processor, features=features, opt=3, codemodel="jitdefault", jit=True
    )
    # The nodes of a cluster share the cache, but may have different processors.
    digest = hashlib.sha256(f"{llvmlite.__version__} {target_machine.triple} {processor} {features}".encode())
    for path in (_PACKAGE_DIRECTORY / "compiler.py", *sorted(_PACKAGE_DIRECTORY.glob("loop/*.py"))):
        digest.update(path.read_bytes())
    object_code = _read_or_compile(f"event-loop-{digest.hexdigest()[:20]}.o", target_machine)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(engine.get_function_address(_SYMBOL)), engine


def _read_or_compile(file_name: str, target_machine: Any) -> bytes:
    """Return the object code. The cache is beside Python's bytecode or, if that is read-only, in the user's home."""
    paths = [directory / file_name for directory in (_PACKAGE_DIRECTORY / "__pycache__", get_user_directory("cache"))]
    for path in paths:
        with contextlib.suppress(OSError):
            content = path.read_bytes()
            checksum, object_code = content[:32], content[32:]
            if hashlib.sha256(object_code).digest() == checksum:  # A truncated file would crash the process.
                return object_code
    log_note("compiling the simulator for this processor; later runs load it from a cache")
    object_code = compiler.compile_loop(target_machine, _SYMBOL)
    for path in paths:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replace_atomically(path) as staging_path:
                staging_path.write_bytes(hashlib.sha256(object_code).digest() + object_code)
            break
    return object_code
