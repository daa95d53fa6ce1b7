"""Parse the settings of `notify`, which are the same in the site file's section and in the arguments of a call."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from corehours.common.config_files import build_input_error, parse_boolean, require_text
from corehours.common.units import parse_duration
from corehours.errors import InputError, UsageError
from corehours.site.entries import Entry, parse_number, resolve_path

_DOMAIN_PATTERN = r"[A-Za-z0-9][A-Za-z0-9-]{0,62}(?:\.[A-Za-z0-9][A-Za-z0-9-]{0,62}){0,8}"
# This excludes `%` and `!`, with which a local part can name another host.
ADDRESS_PATTERN = rf"[A-Za-z0-9_][A-Za-z0-9_'+-]*(?:\.[A-Za-z0-9_'+-]+)*@{_DOMAIN_PATTERN}"
_SMTP_PORT = 25


def _parse_sender(node: Any, key: str) -> tuple[str, str]:
    """Return the display name, which may be empty, and the address."""
    text = require_text(node, key).strip()
    match = re.fullmatch(rf"(?:([^<>@]*)<)?({ADDRESS_PATTERN})(?(1)>)", text)
    if not match or not text.isprintable():
        raise build_input_error(node, f"{key} must be one address, as in Support <help@example.org>, not {node!r}")
    return (match[1] or "").replace('"', "").strip(), match[2]


def _parse_domain(node: Any, key: str) -> str:
    domain = require_text(node, key).strip().removeprefix("@")
    if not re.fullmatch(_DOMAIN_PATTERN, domain):
        raise build_input_error(node, f"{key} must be a mail domain such as example.org, not {node!r}")
    return domain


def _parse_server(node: Any, key: str) -> tuple[str, int]:
    pattern = rf"(?:({_DOMAIN_PATTERN})|\[([0-9a-fA-F:]+)\])(?::([0-9]{{1,5}}))?"
    match = re.fullmatch(pattern, require_text(node, key).strip())
    if not match or not 0 < (port := int(match[3] or _SMTP_PORT)) < 1 << 16:
        raise build_input_error(node, f"{key} must be HOST or HOST:PORT, not {node!r}")
    return match[1] or match[2], port


def _parse_interval(node: Any, key: str) -> float:
    text = require_text(node, key).strip()
    seconds = parse_duration(text)
    # A bare number would be seconds, where the user probably means days.
    if seconds is None or not 0 <= seconds < 1e10 or (seconds and not text[-1].isalpha()):
        raise build_input_error(node, f"{key} must be 0 or a duration with a unit, such as 30d, not {node!r}")
    return seconds


def _build_parsers(directory: Path) -> dict[str, Callable[[Any, str], Any]]:
    def parse_path(node: Any, key: str) -> Path:
        return resolve_path(require_text(node, key), directory)

    return {
        "threshold": parse_number,
        "gpu_threshold": parse_number,
        "interval": _parse_interval,
        "template": parse_path,
        "state_file": parse_path,
        "sender": _parse_sender,
        "domain": _parse_domain,
        "address_attribute": require_text,
        "smtp_server": _parse_server,
        "smtp_user": require_text,
        "starttls": parse_boolean,
    }


def parse_mail_section(section: Entry, directory: Path) -> dict[str, Any]:
    """Return the valid settings of `section`. Its paths are relative to `directory`."""
    settings = {key: section.parse_value(key, parse) for key, parse in _build_parsers(directory).items()}
    return {key: value for key, value in settings.items() if value is not None}


def parse_mail_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings among `arguments` that are not None."""
    parsers = _build_parsers(Path())
    texts = {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in arguments.items()}
    try:
        return {key: parsers[key](texts[key], f"`{key}=`") for key in arguments if arguments[key] is not None}
    except InputError as error:
        raise UsageError(str(error)) from None
