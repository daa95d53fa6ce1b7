"""Builds small RADICAL-Pilot sessions. All times are integer seconds after the Unix time T0."""

import json

T0 = 1_700_000_000
PROFILE_HEADER = "#time,event,comp,thread,uid,state,msg"
PILOT_EVENTS = ["bootstrap_0_start", "bootstrap_0_ok", "PMGR_ACTIVE", "cmd", "bootstrap_0_stop"]
SCRIPT_EVENTS = ["launch_start", "exec_start", "exec_stop", "launch_stop"]
TASK_EVENTS = [
    "schedule_ok",
    "AGENT_EXECUTING",
    "task_run_start",
    *SCRIPT_EVENTS,
    "task_run_stop",
    "unschedule_stop",
    "DONE",
]


def format_event(time, name, uid="", message="", component="agent"):
    """Format one line of a profile. An upper-case `name` is a transition into that state."""
    event, state = ("advance", name) if name.isupper() else (name, "")
    return f"{T0 + time:.7f},{event},{component},MainThread,{uid},{state},{message}"


def format_sync_event(host, clock_offset, mode="ntp"):
    """Format a `sync_abs` event which reports that the clock of `host` is `clock_offset` seconds ahead."""
    return format_event(clock_offset, "sync_abs", message=f"{host}:192.0.2.1:{T0 + clock_offset}:{T0}:{mode}")


class SessionBuilder:
    """Accumulates the profiles and records of one session, and writes them to a directory."""

    def __init__(self, directory):
        self.directory = directory
        self.profiles = {}  # the lines of each, by relative path
        self.pilot_records = {}
        self.task_records = {}
        self.add_events("pmgr.0000.prof", format_sync_event("login", 0))

    def add_events(self, profile, *lines):
        self.profiles.setdefault(profile, []).extend(lines)
        return self

    def add_pilot(
        self, uid="pilot.0000", nodes=("cn1",), times=(0, 5, 10, 90, 100), reserved_nodes=(), **record_fields
    ):
        """Add a pilot with `nodes` and `reserved_nodes`, each of which has four cores and one GPU.

        `times` are those of PILOT_EVENTS. None omits the event.
        """
        for time, name in zip(times, PILOT_EVENTS, strict=True):
            if time is not None:
                self.add_events(
                    f"{uid}/bootstrap_0.prof", format_event(time, name, uid, "cancel_pilot" if name == "cmd" else "")
                )
        node_records = [{"index": index, "name": name} for index, name in enumerate((*nodes, *reserved_nodes))]
        details = {
            "cores_per_node": 4,
            "gpus_per_node": 1,
            "node_list": node_records[: len(nodes)],
            "agent_node_list": node_records[len(nodes) :],
        }
        self.pilot_records[uid] = {"uid": uid, "session": "rp.session.0", "resource_details": details, **record_fields}
        return self

    def add_task(
        self,
        uid,
        start,
        end,
        cores=(0,),
        node=0,
        gpu=0,
        pilot="pilot.0000",
        name=None,
        missing_events=(),
        clock_offset=0,
    ):
        """Add a task that is busy from `start` to `end`, with all TASK_EVENTS except `missing_events`.

        Its other events are one second apart, so it holds its cores for seven more seconds. `node` is an index into
        the pilot's nodes, and `gpu` is the fraction of that node's GPU that it occupies.
        """
        times = [*range(start - 4, start + 1), *range(end, end + 5)]
        for time, event in zip(times, TASK_EVENTS, strict=True):
            profile = f"{uid}/{uid}.prof" if event in SCRIPT_EVENTS else "agent_0.prof"
            if event not in missing_events:
                self.add_events(f"{pilot}/{profile}", format_event(time + clock_offset, event, uid))
        rank = {
            "node_index": node,
            "node_name": self.pilot_records[pilot]["resource_details"]["node_list"][node]["name"],
            "cores": list(cores),
            "gpus": [{"index": 0, "occupation": gpu}] if gpu > 0 else [],
        }
        self.task_records[uid] = {"uid": uid, "pilot": pilot, "description": {"name": name}, "slots": [rank]}
        return self

    def write_files(self, records=True):
        """Write the profiles and, with `records`, the JSON files. Return the session's directory."""
        for profile, lines in self.profiles.items():
            path = self.directory / profile
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("\n".join([PROFILE_HEADER, *lines, ""]))
        if records:
            (self.directory / "pmgr.0000.json").write_text(json.dumps({"pilots": list(self.pilot_records.values())}))
            (self.directory / "tmgr.0000.json").write_text(json.dumps({"tasks": self.task_records}))
        return self.directory


def build_two_task_session(directory):
    """Return a builder with one pilot of 400 core-seconds, and two tasks that are busy for 2 * 20 and 10."""
    session = SessionBuilder(directory).add_pilot()
    return session.add_task("task.0", 20, 40, (0, 1), gpu=0.5, name="sim.1").add_task("task.1", 60, 70, name="plot.1")


def write_legacy_session(directory):
    """Write a session as version 0.47 did: with units, and a bootstrap profile of six fields and relative times."""
    session = SessionBuilder(directory)
    for time, name, message in [
        (0, "bootstrap_1_start", ""),
        (7, "sync_rel", "agent_0 start"),
        (100, "bootstrap_1_stop", ""),
    ]:
        session.add_events(
            "pilot.0000/bootstrap_1.prof", f"{time}.0000,bootstrap_1,pilot.0000,PMGR_ACTIVE_PENDING,{name},{message}"
        )
    agent_events = [
        (7, "sync_rel", "pilot.0000", "agent_0 start"),
        (9, "orte_dvm_start", "pilot.0000"),
        (12, "orte_dvm_ok", "pilot.0000"),
        (16, "PMGR_ACTIVE", "pilot.0000"),
        (95, "cmd", "pilot.0000", "cancel_pilot: {'uids': ['pilot.0000', 'x']}"),
        (20, "schedule_ok", "unit.000000"),
        (21, "exec_start", "unit.000000"),
        (22, "cu_start", "unit.000000"),
        (23, "cu_exec_start", "unit.000000"),
        (53, "cu_exec_stop", "unit.000000"),
        (55, "exec_stop", "unit.000000"),
        (56, "unschedule_stop", "unit.000000"),
    ]
    agent_clock_offset = 30
    session.add_events(
        "pilot.0000/agent_0.prof",
        format_sync_event("node", agent_clock_offset),
        *(format_event(time + agent_clock_offset, *fields) for time, *fields in agent_events),
    )
    session.write_files(records=False)
    records = {
        "pilot": [{"uid": "pilot.0000", "description": {"cores": 8}}],
        "unit": [{"uid": "unit.000000", "pilot": "pilot.0000", "opaque_slots": {"task_slots": ["n1:0", "n1:2"]}}],
    }
    (directory / "rp.session.0.json").write_text(json.dumps(records))
    return directory
