"""Parse the durations and numbers in definitions and in benchmark output."""

import math
import re
from typing import Any

from corehours.common import config_files, units
from corehours.common.config_files import build_input_error

_MAX_DURATION = 1e9


def parse_duration(node: Any, key: str) -> float:
    """Return the seconds in `node`, the YAML value of `key`.

    A bare number and `10:00` are rejected, because schedulers disagree about their units.
    """
    text = config_files.require_text(node, key).strip()
    if match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+):([0-5][0-9]):([0-5][0-9])", text):
        text = "{}d {}h {}m {}s".format(*match.groups("0"))
    has_unit = text[-1:].isalpha()
    seconds = units.parse_duration(text.lower()) if has_unit else None
    if not seconds or seconds > _MAX_DURATION:
        raise build_input_error(node, f"{key} must be a duration such as 90s, 10m, 1h 30m or 01:30:00, not {node!r}")
    return seconds


def parse_number(text: str) -> float | None:
    """Return the finite number in `text`, or None. Fortran's exponent notation, as in 1.5D+03, is accepted."""
    if not re.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?", text.strip()):
        return None
    value = float(text.lower().replace("d", "e"))
    return value if math.isfinite(value) else None
