"""The user's directories, according to the XDG Base Directory Specification."""

import os
from pathlib import Path
from typing import Literal

_DEFAULTS = {"cache": "~/.cache", "config": "~/.config", "data": "~/.local/share", "state": "~/.local/state"}


def get_user_directory(kind: Literal["cache", "config", "data", "state"]) -> Path:
    """Return corehours's subdirectory of `$XDG_<kind>_HOME`. It may not exist yet."""
    return Path(os.environ.get(f"XDG_{kind.upper()}_HOME") or _DEFAULTS[kind]).expanduser() / "corehours"


def list_config_directories() -> list[Path]:
    """Return the user's configuration directory and then the system's, in order of precedence."""
    system_directories = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [get_user_directory("config"), *(Path(name, "corehours") for name in [*system_directories, "/etc"] if name)]
