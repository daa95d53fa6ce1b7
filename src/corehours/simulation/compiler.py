"""Compile the event loop with Numba to an object file that needs neither Numba nor Python to run.

Only this module imports Numba, and only `native` imports this module, when its cache has no such file.
"""

# Numba's extension interface has no type annotations.
# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator, override, call-arg, arg-type"

import dataclasses
import inspect
import re
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import extending, types
from numba.core.typing.templates import AttributeTemplate
from numba.cpython.unsafe.numbers import trailing_zeros

from corehours.simulation.inputs import Floats, Integers
from corehours.simulation.loop import availability, events, groups, holds, reservations, waiting
from corehours.simulation.loop.state import State

# The loop raises nothing, counts no references and computes no NaN.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "fastmath": {"nnan", "nsz"}}
_NUMBA_TYPES = {
    int: types.int64,
    float: types.float64,
    Integers: types.CPointer(types.int64),
    Floats: types.CPointer(types.float64),
}
_FIELD_TYPES = {field.name: _NUMBA_TYPES[field.type] for field in dataclasses.fields(State)}
# The optimizer would not inline these, although the innermost loops call them.
_INLINED_FUNCTIONS = (waiting.may_fit, waiting.find_leaf, waiting._search_trie, reservations._project_hold)
_STATE_PARAMETER = re.compile(r"^(define .*) (%arg\.state\b|%\.1\))", re.MULTILINE)


class _StateType(types.Opaque):
    """A pointer to a C structure with the fields of State, each of 8 bytes."""


_STATE = _StateType("corehours.State")
extending.register_model(_StateType)(extending.models.OpaqueModel)


@extending.infer_getattr
class _StateAttributes(AttributeTemplate):
    key = _StateType

    def generic_resolve(self, state_type: _StateType, name: str) -> Any:
        return _FIELD_TYPES.get(name)


def _emit_field_address(context: Any, builder: Any, state: Any, name: str) -> Any:
    address = builder.gep(state, [ir.IntType(64)(8 * list(_FIELD_TYPES).index(name))])
    return builder.bitcast(address, context.get_value_type(_FIELD_TYPES[name]).as_pointer())


@extending.lower_getattr_generic(_StateType)
def _emit_load(context: Any, builder: Any, state_type: _StateType, state: Any, name: str) -> Any:
    value = builder.load(_emit_field_address(context, builder, state, name))
    if isinstance(_FIELD_TYPES[name], types.CPointer):
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return value


@extending.lower_setattr_generic(_StateType)
def _emit_store(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    value = context.cast(builder, arguments[1], signature.args[1], _FIELD_TYPES[name])
    builder.store(value, _emit_field_address(context, builder, arguments[0], name))


@extending.overload(holds.find_lowest_bit, jit_options=_OPTIONS)
def _implement_lowest_bit(word):
    return lambda word: trailing_zeros(word)


def compile_loop(target_machine: Any, symbol: str) -> bytes:
    """Return an object file for `target_machine` that exports `events.process_events` as `symbol`."""
    for loop_module in (availability, events, groups, holds, reservations, waiting):
        for _, function in inspect.getmembers(loop_module, inspect.isfunction):
            if function is not holds.find_lowest_bit:
                extending.register_jitable(**_OPTIONS, forceinline=function in _INLINED_FUNCTIONS)(function)
    callback = numba.cfunc(types.int64(_STATE), error_model="numpy", _nrt=False)(events.process_events)
    # No array overlaps the structure. Without `noalias`, each store to an array would reload the scalar fields.
    module = llvm.parse_assembly(_STATE_PARAMETER.sub(r"\1 noalias \2", callback.inspect_llvm()))
    # With internal linkage, the optimizer inlines across functions, and removes the paths for Python exceptions.
    for function in module.functions:
        if function.name == callback.native_name:
            function.name = symbol
        elif not function.is_declaration:
            function.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.slp_vectorization = True
    builder = llvm.create_pass_builder(target_machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(target_machine.emit_object(module))
