"""Substitute `$name` references, and evaluate the scripts in parameters, patterns and conditions.

`$$` is an escaped dollar sign. It survives `substitute_references`, so that text can be substituted in several stages.
"""

import math
import os
import re
import sys
from collections.abc import Mapping
from functools import lru_cache

from corehours.bench.frontends.jube import previews
from corehours.common.subprocesses import run_command

_REFERENCE = re.compile(r"\$(?:\$|([^\W\d]\w*)|\{([^\W\d]\w*)\})")
# Substitution that exceeds either limit is taken to be infinitely recursive.
_MAX_PASSES = 20
_MAX_LENGTH = 1 << 24


@lru_cache(4096)
def find_references(text: str) -> frozenset[str]:
    """Return the names that `text` references as `$name` or `${name}`."""
    return frozenset(filter(None, (bare or braced for bare, braced in _REFERENCE.findall(text))))


def substitute_references(text: str, values: Mapping[str, str]) -> str:
    """Replace the references to `values` in `text`, and keep the others. Raise ValueError on infinite recursion.

    Substitution repeats, because a replacement can complete another reference, as in `${cc_${compiler}}`.
    """
    for _ in range(_MAX_PASSES):
        if "$" not in text:
            return text
        new_text = _REFERENCE.sub(lambda match: values.get(match[1] or match[2], match[0]), text)
        if new_text == text:
            return text
        if len(new_text) > _MAX_LENGTH:
            break
        text = new_text
    raise ValueError("it is defined in terms of itself")


def escape_dollars(text: str) -> str:
    return text.replace("$", "$$")


def unescape_dollars(text: str) -> str:
    return text.replace("$$", "$")


def escape_references(text: str, name: str) -> str:
    """Escape the references to `name`, so that they are left for the shell."""
    return _REFERENCE.sub(lambda match: f"${match[0]}" if name in match.groups() else match[0], text)


def render_text(text: str, values: Mapping[str, str]) -> str:
    """Return the final form of `text`: with `values` substituted and dollar signs unescaped."""
    return unescape_dollars(substitute_references(text, values))


def expand_path(text: str) -> str:
    """Expand environment variables and `~user`. Unlike `Path.expanduser`, this keeps an unknown user as written."""
    return os.path.expanduser(os.path.expandvars(text))  # noqa: PTH111


def get_shell(default: str = "/bin/sh") -> str:
    return os.environ.get("JUBE_EXEC_SHELL") or default


def evaluate_script(script: str, mode: str) -> str:
    """Return the result of `script` in `mode`: env, python, perl or shell. Raise ValueError on any failure.

    There is no sandbox: a definition is a program that its user has chosen to run. In a preview, a script that may have
    side effects raises UnevaluatedError.
    """
    if mode == "env":
        if script not in os.environ:
            raise ValueError(f"the environment variable {script} is not set")
        return os.environ[script]
    try:
        if previews.is_previewing():
            return str(previews.evaluate_pure_script(script, mode))
        if mode == "python":
            return str(eval(script.strip(), {"math": math, "os": os, "re": re, "sys": sys}))
        process = run_command(["perl", "-e", f"print {script}"] if mode == "perl" else [get_shell(), "-c", script])
    except previews.UnevaluatedError:
        raise
    except (Exception, SystemExit) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error
    return re.sub(r"\r\n?", "\n", process.stdout.decode(errors="replace")).strip()


def evaluate_condition(condition: str, values: Mapping[str, str]) -> bool:
    """Evaluate `true`, `false` or a Python expression, after substituting `values`."""
    text = render_text(condition, values).strip()
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    # The line break ends a trailing comment.
    return evaluate_script(f"bool({text}\n)", "python") == "True"
