"""Call Slurm's client commands so that their output does not depend on the user's settings."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from corehours.schedulers import commands


def build_environment() -> dict[str, str | None]:
    """Select epoch timestamps and untruncated array task lists, and unset the user's default options."""
    # sinfo and squeue obey SLURM_CLUSTERS but sacct does not, so they would describe different clusters.
    prefixes = ("SACCT_", "SINFO_", "SQUEUE_", "SLURM_CLUSTERS")
    user_defaults = {name: None for name in os.environ if name.startswith(prefixes)}
    return {**user_defaults, "TZ": "UTC", "SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}


def read_lines(command: Sequence[str]) -> list[str]:
    return commands.read_lines(command, build_environment())


def read_rows(command: Sequence[str], column_count: int) -> list[list[str]]:
    """Return the `|`-separated cells of each output line that has `column_count` of them."""
    rows = (line.split("|") for line in read_lines(command))
    return [row for row in rows if len(row) == column_count]


def format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"


def read_setting(program: str, name: str) -> str:
    """Return the values of `name` in `program show config`, joined by commas; empty if it is not listed."""
    matches = (re.fullmatch(rf"{name}\s*= (.*)", line) for line in read_lines([program, "show", "config"]))
    return ",".join(match[1] for match in matches if match)


def build_scontrol_command(cluster: str | None) -> list[str]:
    return ["scontrol", *([f"--clusters={cluster}"] if cluster else [])]


def read_config(cluster: str | None) -> dict[str, str]:
    """Return the settings of the controller of `cluster`, or of the local one."""
    lines = read_lines([*build_scontrol_command(cluster), "show", "config"])
    return dict(re.findall(r"(?m)^(\w+) *= (.*)$", "\n".join(lines)))


def parse_period(text: str) -> int | None:
    """Return the seconds in a setting such as `7-00:00:00`, or None if it is 0 or no duration."""
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text)
    if not match:
        return None
    days, hours, minutes, seconds = (int(number or 0) for number in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds or None


def build_cluster_options(cluster: str | None) -> list[str]:
    """Select `cluster`, or else the local cluster alone; with `fed_display`, the default is its entire federation."""
    return [f"--clusters={cluster}" if cluster else "--local"]
