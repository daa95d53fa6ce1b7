"""Simulate one pilot and its tasks, and write their profiles, for radical_session.py."""

import heapq
import random
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

CORES_PER_NODE = 64
GPUS_PER_NODE = 4
EPOCH = 1_760_000_000.0
PILOT = "pilot.0000"
PROFILE_HEADER = "#time,event,comp,thread,uid,state,msg\n"
MAIN_THREAD = "MainThread"
WORK_THREAD = "Thread-2 (_work_loop)"
WATCH_THREAD = "Thread-5 (_watch)"
CLIENT_HOST = "login1.example.org:192.0.2.10"
AGENT_HOST = "cn00000.example.org:192.0.2.20"

# A component is identified by the path of its profile, without ".prof".
TMGR = "tmgr.0000"
TMGR_SCHEDULER = "tmgr_scheduling.0000"
TMGR_INPUT_STAGER = "tmgr_staging_input.0000"
TMGR_OUTPUT_STAGER = "tmgr_staging_output.0000"
AGENT = f"{PILOT}/agent_0"
AGENT_INPUT_STAGER = f"{PILOT}/agent_staging_input.0000"
SCHEDULER = f"{PILOT}/agent_scheduling.0000"
EXECUTOR = f"{PILOT}/agent_executing.0000"
AGENT_OUTPUT_STAGER = f"{PILOT}/agent_staging_output.0000"

# The (component, state) transitions of a task from submission to scheduling.
SUBMISSION_TRANSITIONS = (
    (TMGR, "NEW"),
    (TMGR, "TMGR_SCHEDULING_PENDING"),
    (TMGR_SCHEDULER, "TMGR_SCHEDULING"),
    (TMGR_SCHEDULER, "TMGR_STAGING_INPUT_PENDING"),
    (TMGR_INPUT_STAGER, "TMGR_STAGING_INPUT"),
    (TMGR_INPUT_STAGER, "AGENT_STAGING_INPUT_PENDING"),
    (AGENT, "AGENT_STAGING_INPUT_PENDING"),
    (AGENT_INPUT_STAGER, "AGENT_STAGING_INPUT"),
    (AGENT_INPUT_STAGER, "AGENT_SCHEDULING_PENDING"),
    (SCHEDULER, "AGENT_SCHEDULING"),
)
# Components that record no task events.
IDLE_CLIENT_COMPONENTS = (
    "agent_staging_input_queue", "client_pubsub", "client_queue", "cmgr.0000", "cmgr.0001", "cmgr.0002",
    "control_pubsub", "log_pubsub", "pmgr_launching_queue", "state_pubsub", "tmgr_scheduling_queue",
    "tmgr_staging_input_queue", "tmgr_staging_output_queue",
)  # fmt: skip
IDLE_AGENT_COMPONENTS = (
    "agent_collecting_queue", "agent_executing_queue", "agent_schedule_pubsub", "agent_scheduling_queue",
    "agent_staging_input_queue", "agent_staging_output_queue", "agent_unschedule_pubsub", "client_pubsub",
    "client_queue", "cmgr.0000", "control_pubsub", "raptor_scheduling_queue", "state_pubsub",
)  # fmt: skip


@dataclass
class Node:
    """A compute node, with the indices of its free cores and GPUs."""

    index: int
    free_cores: list[int] = field(default_factory=lambda: list(range(CORES_PER_NODE)))
    free_gpus: list[int] = field(default_factory=lambda: list(range(GPUS_PER_NODE)))

    @property
    def name(self) -> str:
        return f"cn{self.index:05d}"


@dataclass
class Slot:
    """The cores and GPUs allocated to one rank."""

    node: Node
    cores: list[int]
    gpus: list[int]

    def release_resources(self) -> None:
        self.node.free_cores = sorted(self.node.free_cores + self.cores)
        self.node.free_gpus = sorted(self.node.free_gpus + self.gpus)


@dataclass
class Task:
    """A task's resource request, its final state and its allocated slots."""

    uid: str
    name: str
    ranks: int
    cores_per_rank: int
    gpus_per_rank: int
    seconds: float
    state: str
    slots: list[Slot] = field(default_factory=list)


def format_event(time: float, event: str, component: str, thread: str, uid: str, state: str, message: str) -> str:
    return f"{time:.7f},{event},{component},{thread},{uid},{state},{message}\n"


class Simulation:
    """Schedules the tasks first come, first served, and writes the profile of each component."""

    def __init__(self, directory: Path, task_count: int, node_count: int, seed: int) -> None:
        self.directory = directory
        self.session_id = directory.name
        self.rng = random.Random(seed)
        self.nodes = [Node(index) for index in range(node_count)]
        self.tasks = [self.draw_task(number) for number in range(task_count)]
        self.profiles: dict[str, list[str]] = defaultdict(list)
        self.busy_seconds = {"cpu": 0.0, "gpu": 0.0}
        self.next_node_index = 0

    def draw_task(self, number: int) -> Task:
        gpus = self.rng.choices((0, 1), (80, 20))[0]
        return Task(
            uid=f"task.{number:06d}",
            name=f"{'train' if gpus else self.rng.choices(('simulate', 'analyse'))[0]}.{number}",
            ranks=self.rng.choices((1, 2, 4), (88, 8, 4))[0],
            cores_per_rank=self.rng.choices((1, 2, 4, 8, 16), (30, 20, 25, 15, 10))[0],
            gpus_per_rank=gpus,
            seconds=round(self.rng.uniform(20, 300), 1),
            state=self.rng.choices(("DONE", "FAILED", "CANCELED"), (97, 2, 1))[0],
        )

    def add_delay(self, time: float, mean_delay: float = 0.005) -> float:
        return time + mean_delay * self.rng.uniform(0.5, 1.5)

    def log_event(
        self, component: str, time: float, event: str, uid: str = "", state: str = "",
        message: str = "", thread: str = WORK_THREAD,
    ) -> None:  # fmt: skip
        name = component.rpartition("/")[2]
        self.profiles[component].append(format_event(time, event, name, thread, uid, state, message))

    def allocate_slots(self, task: Task) -> bool:
        """Allocate a slot to every rank of `task`. If they do not all fit, allocate none and return False."""
        node_count = len(self.nodes)
        for offset in range(node_count):
            node = self.nodes[(self.next_node_index + offset) % node_count]
            cores = task.cores_per_rank
            gpus = task.gpus_per_rank
            while len(node.free_cores) >= cores and len(node.free_gpus) >= gpus:
                task.slots.append(Slot(node, node.free_cores[:cores], node.free_gpus[:gpus]))
                node.free_cores = node.free_cores[cores:]
                node.free_gpus = node.free_gpus[gpus:]
                if len(task.slots) == task.ranks:
                    self.next_node_index = node.index
                    return True
        for slot in task.slots:
            slot.release_resources()
        task.slots = []
        return False

    def run_script(self, task: Task, time: float) -> float:
        """Write the profile of the launch script of `task`, started at `time`, and return its end time."""
        lines: list[str] = []

        def log_events(timestamp: float, *events: str) -> float:
            for event in events:
                timestamp = self.add_delay(timestamp)
                message = "RP_EXEC_PID=4101:RP_RANK_PID=4133" if event == "rank_stop" else ""
                lines.append(format_event(timestamp, event, "", MAIN_THREAD, task.uid, "AGENT_EXECUTING", message))
            return timestamp

        time = log_events(time, "launch_start", "launch_pre", "launch_submit")
        starts = [log_events(self.add_delay(time, 0.2), "exec_start") for _ in task.slots]
        ends = [log_events(start, "exec_pre", "rank_start") + task.seconds for start in starts]
        if task.state == "CANCELED":  # a killed script writes no stop events
            time = last_end = max(ends)
        else:
            last_end = max(log_events(end, "rank_stop", "exec_post", "exec_stop") for end in ends)
            time = log_events(last_end, "launch_collect", "launch_post", "launch_stop")
        self.busy_seconds["cpu"] += (last_end - min(starts)) * task.ranks * task.cores_per_rank
        self.busy_seconds["gpu"] += (last_end - min(starts)) * task.ranks * task.gpus_per_rank
        task_directory = self.directory / PILOT / task.uid
        task_directory.mkdir()
        (task_directory / f"{task.uid}.prof").write_text("".join(sorted(lines)))
        return time

    def run_task(self, task: Task, time: float) -> float:
        """Record the events of `task` from its allocation at `time`, and return the release time of its slots."""

        def log_step(component: str, event: str, state: str = "", thread: str = WORK_THREAD) -> None:
            nonlocal time
            time = self.add_delay(time, 0.001)
            self.log_event(component, time, event, task.uid, state, thread=thread)

        log_step(SCHEDULER, "schedule_ok")
        log_step(SCHEDULER, "advance", "AGENT_EXECUTING_PENDING")
        log_step(EXECUTOR, "advance", "AGENT_EXECUTING")
        for event in ("task_start", "task_mkdir", "task_mkdir_done", "task_run_start"):
            log_step(EXECUTOR, event)
        log_step(EXECUTOR, "task_run_ok")
        time = self.run_script(task, time)
        if task.state == "CANCELED":
            for event in ("task_run_cancel_start", "task_run_stop", "task_run_cancel_stop"):
                log_step(EXECUTOR, event, thread=WATCH_THREAD)
        else:
            log_step(EXECUTOR, "task_run_stop", thread=WATCH_THREAD)
        log_step(EXECUTOR, "unschedule_start", thread=WATCH_THREAD)
        release_time = self.add_delay(time, 0.05)
        self.log_event(SCHEDULER, release_time, "unschedule_stop", task.uid)
        log_step(EXECUTOR, "advance", "AGENT_STAGING_OUTPUT_PENDING", WATCH_THREAD)
        if task.state == "CANCELED":
            log_step(AGENT_OUTPUT_STAGER, "advance", "CANCELED")
            return release_time
        log_step(AGENT_OUTPUT_STAGER, "advance", "AGENT_STAGING_OUTPUT")
        for output_name in ("stdout", "stderr", "uprof", "ofile"):
            log_step(AGENT_OUTPUT_STAGER, f"staging_{output_name}_start")
            log_step(AGENT_OUTPUT_STAGER, f"staging_{output_name}_stop")
        log_step(AGENT_OUTPUT_STAGER, "advance", "TMGR_STAGING_OUTPUT_PENDING")
        log_step(AGENT, "advance", "TMGR_STAGING_OUTPUT_PENDING")
        log_step(TMGR_OUTPUT_STAGER, "advance", "TMGR_STAGING_OUTPUT")
        log_step(TMGR_OUTPUT_STAGER, "advance", task.state)
        log_step(TMGR_OUTPUT_STAGER, "drop", task.state)
        return release_time

    def run_tasks(self, time: float) -> float:
        """Submit all tasks at `time`, run them, and return the release time of the last slot."""
        for component, state in SUBMISSION_TRANSITIONS:
            for task in self.tasks:
                time = self.add_delay(time, 0.00005)
                self.log_event(component, time, "advance", task.uid, state)
        running: list[tuple[float, int]] = []
        for number, task in enumerate(self.tasks):
            time = self.add_delay(time, 0.002)
            while not self.allocate_slots(task):
                release_time, finished_index = heapq.heappop(running)
                time = max(time, release_time)
                for slot in self.tasks[finished_index].slots:
                    slot.release_resources()
                    self.next_node_index = slot.node.index
            heapq.heappush(running, (self.run_task(task, time), number))
        return max(running)[0] if running else time

    def run_pilot(self) -> float:
        """Run the pilot and its tasks, write all profiles, and return the duration of the allocation."""
        launcher = "pmgr_launching.0000"
        self.log_event("pmgr.0000", EPOCH + 1.0, "advance", PILOT, "NEW", thread=MAIN_THREAD)
        self.log_event("pmgr.0000", EPOCH + 1.1, "advance", PILOT, "PMGR_LAUNCHING_PENDING", thread=MAIN_THREAD)
        self.log_event(launcher, EPOCH + 1.2, "advance", PILOT, "PMGR_LAUNCHING")
        for number, event in enumerate(("staging_in_start", "staging_in_stop", "submission_start", "submission_stop")):
            self.log_event(launcher, EPOCH + 2 + number, event, PILOT)
        self.log_event(launcher, EPOCH + 6, "advance", PILOT, "PMGR_ACTIVE_PENDING")

        start = self.add_delay(EPOCH + 10, 120)
        start_text = f"{start:.6f}"
        bootstrap_events = [
            (start, "sync_abs", f"{AGENT_HOST}:{start_text}:{start_text}:{start_text}"),
            (start, "bootstrap_0_start", ""),
            (start + 1, "virtenv_setup_start", ""),
            (start + 9, "virtenv_setup_stop", ""),
            (start + 12, "bootstrap_0_ok", ""),
        ]
        self.log_event(AGENT, start + 20, "hostname", PILOT, message=self.nodes[0].name, thread=MAIN_THREAD)
        self.log_event(AGENT, start + 21, "advance", PILOT, "PMGR_ACTIVE")
        self.log_event("pmgr.0000", start + 21.1, "advance", PILOT, "PMGR_ACTIVE")
        end = self.run_tasks(start + 22)
        self.log_event(launcher, end + 2, "advance", PILOT, "CANCELED")
        self.log_event("pmgr.0000", end + 2.1, "advance", PILOT, "CANCELED")
        shutdown_events = ("agent_gone", "cleanup_start", "cleanup_stop", "bootstrap_0_stop", "END")
        bootstrap_events += [(end + 4 + number / 8, event, "") for number, event in enumerate(shutdown_events)]
        lines = [
            format_event(time, event, "bootstrap_0", MAIN_THREAD, PILOT, "PMGR_ACTIVE_PENDING", message)
            for time, event, message in bootstrap_events
        ]
        (self.directory / PILOT / "bootstrap_0.prof").write_text(PROFILE_HEADER + "".join(lines))

        self.write_component_profiles(start)
        stop_time = next(time for time, event, _ in bootstrap_events if event == "bootstrap_0_stop")
        return stop_time - start

    def write_component_profiles(self, pilot_start: float) -> None:
        for component in (self.session_id, *IDLE_CLIENT_COMPONENTS):
            self.log_event(component, EPOCH + 0.5, "init", component, thread=MAIN_THREAD)
        for component in (self.session_id, *IDLE_AGENT_COMPONENTS):
            self.log_event(f"{PILOT}/{component}", pilot_start + 14, "init", component, thread=MAIN_THREAD)
        for component, lines in self.profiles.items():
            is_on_agent = component.startswith(f"{PILOT}/")
            host = AGENT_HOST if is_on_agent else CLIENT_HOST
            sync_time = pilot_start + 13 if is_on_agent else EPOCH
            name = component.rpartition("/")[2]
            sync_line = format_event(
                sync_time, "sync_abs", name, MAIN_THREAD, "", "", f"{host}:{sync_time}:{sync_time}:sys"
            )
            (self.directory / f"{component}.prof").write_text(PROFILE_HEADER + sync_line + "".join(sorted(lines)))
