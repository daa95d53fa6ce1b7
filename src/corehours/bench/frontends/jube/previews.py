"""Evaluate scripts without side effects, for a dry run.

A Python expression that only computes, or reads the environment and file metadata, has its value. Any other script is
represented by a placeholder. This prevents accidents; it is no sandbox for a hostile definition.
"""

import ast
import builtins
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace

from corehours.errors import log_note

_PLACEHOLDER_PREFIX = "__unevaluated_"  # a placeholder is an identifier, so no separator splits it
_PURE_BUILTINS = (
    "abs", "all", "any", "bin", "bool", "chr", "dict", "divmod", "enumerate", "filter", "float", "format", "hex", "int",
    "len", "list", "map", "max", "min", "ord", "pow", "range", "repr", "reversed", "round", "set", "sorted", "str",
    "sum", "tuple", "zip",
)  # fmt: skip
_PURE_RE_FUNCTIONS = ("escape", "findall", "fullmatch", "match", "search", "split", "sub")
_PURE_PATH_FUNCTIONS = (
    "abspath", "basename", "dirname", "exists", "expanduser", "expandvars", "isdir", "isfile", "join", "realpath",
)  # fmt: skip

_is_active = ContextVar("is_previewing", default=False)


class UnevaluatedError(Exception):
    """A script may have side effects, or depends on one that may."""


@contextmanager
def suppress_side_effects() -> Iterator[None]:
    """Make the definitions that are compiled in the block run no script that may have side effects."""
    with _is_active.set(True):
        yield


def is_previewing() -> bool:
    return _is_active.get()


def create_placeholder(name: str) -> str:
    """Return the text that stands for the value of the parameter `name`."""
    report_unevaluated()
    return f"{_PLACEHOLDER_PREFIX}{name}__"


def report_unevaluated() -> None:
    log_note(
        f"scripts that may have side effects were not run, so a value {_PLACEHOLDER_PREFIX}NAME__ counts as one value "
        "and a condition as true; `evaluate=True` runs them"
    )


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER_PREFIX in text


def evaluate_pure_script(script: str, mode: str) -> object:
    """Return the value of `script`, or raise UnevaluatedError if that requires more than the pure functions."""
    if mode != "python" or has_placeholder(script):
        raise UnevaluatedError
    tree = ast.parse(script.strip(), mode="eval")
    # Private and generator attributes lead back to the unrestricted built-ins.
    if any(isinstance(node, ast.Attribute) and node.attr.startswith(("_", "gi_")) for node in ast.walk(tree)):
        raise UnevaluatedError
    pure_os = _select_attributes(os, ("cpu_count", "getcwd", "getenv", "sep"))
    pure_os.environ = frozendict(os.environ)
    pure_os.path = _select_attributes(os.path, _PURE_PATH_FUNCTIONS)
    namespace = {
        "__builtins__": vars(_select_attributes(builtins, _PURE_BUILTINS)),
        "math": math,
        "os": pure_os,
        "re": _select_attributes(re, _PURE_RE_FUNCTIONS),
    }
    try:
        return eval(compile(tree, "<string>", "eval"), namespace)
    except (NameError, AttributeError) as error:
        raise UnevaluatedError from error


def _select_attributes(module: object, names: Iterable[str]) -> SimpleNamespace:
    return SimpleNamespace({name: getattr(module, name) for name in names})
