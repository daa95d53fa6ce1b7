"""The pilot runtime's names for states and events, which `sets/lifecycle.toml` declares and explains."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
lazy import tomllib

SETS_DIRECTORY = Path(__file__).parents[2] / "sets"


@dataclass(frozen=True)
class Lifecycle:
    final_states: list[str]
    success_state: str
    ordered_final_states: list[str]
    pilot_start_milestones: list[str]
    script_milestones: list[str]
    executor_start_milestone: str
    executor_stop_milestone: str
    wrapped_job_id_pattern: str
    type_aliases: dict[str, list[str]]
    concurrency_stages: dict[str, list[str]]
    rate_events: dict[str, str]
    names_by_color: dict[str, list[str]]


@cache
def load_lifecycle() -> Lifecycle:
    return Lifecycle(**tomllib.loads((SETS_DIRECTORY / "lifecycle.toml").read_text("utf-8")))
