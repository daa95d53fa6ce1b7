"""Map events to milestones, which are their names in the current version. Older versions used other names."""

import polars as pl

from corehours.model.conversion_cache import ConversionCache

_RENAMED_IN_ANY_VERSION = {
    "bootstrap_1_start": "bootstrap_0_start",
    "bootstrap_1_stop": "bootstrap_0_stop",
    "sync rel": "sync_rel",
    "ve_setup_start": "virtenv_setup_start",
    "ve_setup_stop": "virtenv_setup_stop",
    "ve_activate_start": "virtenv_activate_start",
    "ve_activate_stop": "virtenv_activate_stop",
}
# Some of these names still exist with another meaning, so they are mapped only in sessions of those versions.
_RENAMED_AFTER_1_14 = {
    "exec_mkdir": "task_mkdir",
    "exec_mkdir_done": "task_mkdir_done",
    "exec_start": "task_run_start",
    "exec_ok": "task_run_ok",
    "exec_stop": "task_run_stop",
    "cu_start": "launch_start",
    "cu_exec_start": "exec_start",
    "cu_exec_stop": "exec_stop",
    "cu_stop": "launch_stop",
    "task_start": "launch_start",
    "task_exec_start": "exec_start",
    "task_exec_stop": "exec_stop",
    "task_stop": "launch_stop",
}
# The version is inferred from these names.
_ONLY_SINCE_1_18 = {"task_run_start", "task_mkdir", "launch_start", "rank_start"}
_ONLY_UP_TO_1_14 = {"exec_ok", "exec_mkdir", "cu_start", "cu_exec_start", "task_exec_start", "task_stop"}


def derive_milestones(events: pl.DataFrame, *, has_units: bool) -> pl.Series:
    """Return the milestone of each of one session's `events`. That of a state transition is `state:NAME`.

    `has_units` is whether the session has entities of type `unit`, as tasks were called in old versions.
    """
    names = set(events["name"].unique())
    uses_old_names = names.isdisjoint(_ONLY_SINCE_1_18) and (has_units or not names.isdisjoint(_ONLY_UP_TO_1_14))
    current_names = _RENAMED_IN_ANY_VERSION | (_RENAMED_AFTER_1_14 if uses_old_names else {})
    milestones = events["name"].clone()
    for old_name in names & current_names.keys():
        milestones.scatter((events["name"] == old_name).arg_true(), current_names[old_name])

    command_rows = (events["name"] == "cmd").arg_true()
    is_cancel = events["message"].gather(command_rows).cast(pl.String).str.contains("cancel_pilot", literal=True)
    milestones.scatter(command_rows.filter(is_cancel), "cancel_pilot")

    transition_rows = events["transition"].arg_true()
    states = events["state"].gather(transition_rows).cast(pl.String)
    return milestones.scatter(transition_rows, ConversionCache(_format_state_milestones).convert_column(states))


def _format_state_milestones(states: pl.Series) -> pl.Series:
    return ("state:" + states.str.replace("^UMGR_", "TMGR_")).cast(pl.Categorical)
