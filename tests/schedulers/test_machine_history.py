"""A store remembers the machine: imports from fake schedulers whose nodes change."""

import shutil
from datetime import UTC, datetime, timedelta
from importlib import import_module

import pytest

import corehours
from corehours import CorehoursWarning
from corehours.schedulers import Query, Scheduler, registry
from corehours.schedulers.node_snapshots import NodeSnapshot, fetch_snapshot
from support.labs import wait_until
from support.samples import select_rows

DAY_START = 1_704_067_200
HOUR = 3600
TOTALS = "provided busy down idle start_time end_time"


def to_time(hours):
    return datetime.fromtimestamp(DAY_START + hours * HOUR, UTC)


def format_epoch(hours):
    return "Unknown" if hours is None else str(DAY_START + hours * HOUR)


class FakeSlurm:
    """A cluster of nodes with 4 cores. Times are hours since DAY_START."""

    def __init__(self, install_command, store):
        self.install_command = install_command
        self.store = store
        self.sizes = [(-100, ["n1", "n2"])]
        self.outages = []
        self.jobs = [(1, 1, 2), (2, 11, 13)]
        self.limit_minutes = 600
        self.private_data = "none"

    def install_commands(self):
        def print_lines(lines):
            return "; ".join(f"echo '{line}'" for line in lines)

        ends = [*(start for start, _ in self.sizes[1:]), None]
        events = [
            f"|{format_epoch(start)}|{format_epoch(end)}||cpu={4 * len(nodes)}|{','.join(nodes)}"
            for (start, nodes), end in zip(self.sizes, ends, strict=True)
        ]
        events += [
            f"{node}|{format_epoch(start)}|{format_epoch(end)}|DRAIN|cpu=4|" for node, start, end in self.outages
        ]
        jobs = [
            f"{job_id}|lab|COMPLETED|{format_epoch(start)}|{format_epoch(end)}|2|n1" for job_id, start, end in self.jobs
        ]
        accounting = print_lines(["JobID|Cluster|State|Start|End|NCPUS|NodeList", *jobs])
        bodies = {
            "sacct": f'case "$*" in *--noheader*) ;; *) {accounting};; esac',
            "sinfo": print_lines(f"{node}|p|4|1|1000|(null)" for node in self.sizes[-1][1]),
            "squeue": "",
            "scontrol": "echo 'ClusterName = lab'",
            "sshare": print_lines(["lab|root|||", f"lab| climate||cpu={self.limit_minutes}|cpu=60"]),
            "sacctmgr": f'case "$*" in *event*) {print_lines(events)};; *qos*) echo "normal|1.0";; '
            f'*config*) echo "PrivateData = {self.private_data}";; esac',
        }
        for name, body in bodies.items():
            self.install_command(name, body)

    def import_hours(self, since, until):
        self.install_commands()
        corehours.import_into(self.store, since=to_time(since), until=to_time(until))

    def summarize_store(self, columns="provided busy down idle", **options):
        [row] = select_rows(corehours.load(self.store, **options).utilization(summary=True), columns)
        return row

    def list_files(self):
        return sorted(self.store.rglob("*"))


@pytest.fixture
def slurm(install_command, tmp_path):
    return FakeSlurm(install_command, tmp_path / "store")


@pytest.fixture
def grown_slurm(slurm):
    """Two imports, of hours 0 to 10 and 10 to 20. n2 is down from 8 to 12 and removed at 15; n3 is added at 14."""
    slurm.outages = [("n2", 8, None)]
    slurm.import_hours(0, 10)
    slurm.outages = [("n2", 8, 12)]
    slurm.sizes += [(14, ["n1", "n2", "n3"]), (15, ["n1", "n3"])]
    slurm.import_hours(10, 20)
    return slurm


GROWN_TOTALS = tuple(HOUR * hours for hours in (4 * (20 + 15 + 6), 6, 16, 164 - 6 - 16))


def test_store_equals_the_live_query(grown_slurm):
    live = corehours.load(since=to_time(0), until=to_time(20))
    stored = corehours.load(grown_slurm.store)
    assert select_rows(live.utilization(summary=True), TOTALS) == [(*GROWN_TOTALS, to_time(0), to_time(20))]
    assert stored.utilization(summary=True).equals(live.utilization(summary=True))
    assert stored.utilization(every="1h").equals(live.utilization(every="1h"))
    assert grown_slurm.summarize_store("provided", since=to_time(-50), until=to_time(50)) == GROWN_TOTALS[:1]
    assert stored.utilization(summary=True, by="node").filter(node="n3")["provided"].item() == 4 * 6 * HOUR


@pytest.mark.slow
def test_purged_history_remains_and_an_unchanged_machine_adds_no_file(grown_slurm):
    files = grown_slurm.list_files()
    grown_slurm.sizes, grown_slurm.outages = grown_slurm.sizes[-1:], []
    grown_slurm.import_hours(0, 20)
    assert grown_slurm.summarize_store() == GROWN_TOTALS
    assert grown_slurm.list_files() == files


@pytest.mark.slow
def test_import_from_an_idle_cluster_extends_the_window_without_a_commit(slurm, monkeypatch):
    monkeypatch.setattr("corehours.schedulers.slurm.accounting._MAX_WINDOW", timedelta(days=100_000))
    slurm.install_commands()
    corehours.import_into(slurm.store, since=to_time(-50))
    files, (first_end,) = slurm.list_files(), slurm.summarize_store("end_time")
    wait_until(lambda: (datetime.now(UTC) - first_end).total_seconds() > 1)
    corehours.import_into(slurm.store)
    assert slurm.list_files() == files
    assert slurm.summarize_store("end_time") > (first_end,)


@pytest.mark.slow
def test_gap_between_imports_is_unknown_until_it_is_imported(slurm):
    slurm.import_hours(0, 5)
    slurm.import_hours(10, 15)
    assert corehours.load(slurm.store).utilization(every="5h")["provided"].to_list() == [8, None, 8]
    slurm.import_hours(5, 10)
    assert slurm.summarize_store() == (120 * HOUR, 6 * HOUR, 0, 114 * HOUR)


@pytest.mark.slow
def test_hidden_jobs_leave_the_idle_time_unknown_until_they_are_imported(slurm, monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1)
    slurm.import_hours(0, 10)
    slurm.private_data = "jobs"
    slurm.import_hours(5, 20)
    assert slurm.summarize_store("idle") == (None,)
    assert slurm.summarize_store("idle", until=to_time(10)) == (78 * HOUR,)
    slurm.private_data = "none"
    slurm.import_hours(10, 20)
    assert slurm.summarize_store("idle") == (154 * HOUR,)


@pytest.mark.slow
def test_site_file_adds_watts_and_outages_but_no_second_copy_of_a_node(grown_slurm, tmp_path):
    site = tmp_path / "site.yaml"
    outage = "{nodes: n2, since: '2024-01-01T11:00', until: '2024-01-01T18:00'}"
    group = "{nodes: 'n[1-9]', cores: 99, idle_watts: 50, peak_watts: 90}"
    site.write_text(f"timezone: UTC\nclusters: {{lab: {{node_groups: [{group}], outages: [{outage}]}}}}")
    # n2 is down from 8 until 14, the first change of the cluster after n2 was last listed.
    assert grown_slurm.summarize_store("provided down", site=site) == (GROWN_TOTALS[0], 4 * 6 * HOUR)
    rows = corehours.load(grown_slurm.store, site=site).table("capacity").filter(node="n3", resource="cpu")
    assert select_rows(rows.filter(start_time=to_time(14)), "amount idle_watts") == [(4, 50)]


@pytest.mark.slow
def test_changed_limit_is_dated(slurm):
    slurm.import_hours(0, 10)
    slurm.limit_minutes = 1200
    slurm.import_hours(10, 20)
    [old, new] = select_rows(
        corehours.load(slurm.store).table("account_limits").sort("amount"), "amount start_time end_time"
    )
    assert (old, new) == ((10, None, new[1]), (20, old[2], None))
    assert new[1] > to_time(20)


@pytest.mark.slow
def test_undo_repair_and_delete_cover_the_machine(grown_slurm):
    store = grown_slurm.store
    backup = shutil.copytree(store, store.with_name("backup"))
    shutil.rmtree(backup / "_commits")
    shutil.rmtree(backup / "capacity" / "_delta_log")
    with pytest.warns(CorehoursWarning, match="capacity was rebuilt"):
        corehours.repair_store(backup)
    assert select_rows(corehours.load(backup).utilization(summary=True), "provided busy down idle") == [GROWN_TOTALS]

    corehours.undo_store_changes(store)
    assert grown_slurm.summarize_store("provided down") == (80 * HOUR, 8 * HOUR)
    corehours.undo_store_changes(store)
    corehours.delete_from_store(store, until=to_time(10))
    assert grown_slurm.summarize_store("start_time busy") == (to_time(10), 4 * HOUR)
    corehours.delete_from_store(store, where="cluster = 'lab'")
    with pytest.warns(CorehoursWarning, match="no jobs"):
        trace = corehours.load(store)
    assert [trace.table(name).height for name in ("capacity", "accounts", "usage_factors")] == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("is_log_first", [True, False])
def test_log_extends_the_covered_time(slurm, write_file, is_log_first):
    log = write_file("JobID|State|Start|End|NCPUS|NodeList", f"9|COMPLETED|{format_epoch(-10)}|{format_epoch(-8)}|1|n1")
    if is_log_first:
        corehours.import_into(slurm.store, log)
    slurm.import_hours(0, 20)
    corehours.import_into(slurm.store, log)
    assert slurm.summarize_store("provided busy") == (8 * 30 * HOUR, 8 * HOUR)


def test_import_without_a_terminal_writes_only_warnings(slurm, run_cli, install_command):
    slurm.install_commands()
    assert run_cli("import", "--store", slurm.store) == (0, "", "")
    install_command("sinfo", "exit 1")
    result = run_cli("import", "--store", slurm.store, "--output=json")
    assert result.rows[0]["table"] == "jobs"
    assert "warning: cannot query the capacity" in result.stderr


def test_store_keeps_the_size_in_an_swf_header(write_file, tmp_path):
    records = [f"{number} {number * 100} 0 50 2 -1 -1 2 -1 -1 1 1 1 -1 1 -1 -1 -1" for number in (1, 2)]
    log = write_file("; Version: 2.2", "; MaxProcs: 16", f"; UnixStartTime: {DAY_START}", *records)
    corehours.import_into(tmp_path / "store", log)
    summaries = [corehours.load(source).utilization(summary=True) for source in (log, tmp_path / "store")]
    assert [select_rows(summary, "provided busy down") for summary in summaries] == [[(16 * 150, 200, None)]] * 2


QHOST = """<qhost><host name="global"/><host name="n1"><hostvalue name="num_proc">8</hostvalue>
<hostvalue name="m_core">4</hostvalue><hostvalue name="m_thread">8</hostvalue>
<hostvalue name="mem_total">2.0G</hostvalue>
<queue name="short"><queuevalue name="slots">8</queuevalue><queuevalue name="state_string">d</queuevalue></queue>
<queue name="long"><queuevalue name="slots">8</queuevalue><queuevalue name="state_string">u</queuevalue></queue>
</host></qhost>"""
PBSNODES = (
    "n1\n     state = offline\n     resources_available.ncpus = 8\n     resources_available.mem = 2gb\n     queue = q"
)


@pytest.mark.parametrize(
    ("scheduler", "outputs", "threads", "queues"),
    [
        ("sge", {"qhost": QHOST}, 2, ["long", "short"]),
        ("pbs", {"pbsnodes": PBSNODES}, None, ["q"]),
        ("lsf", {"bhosts": "HOST_NAME\nn1 closed_Adm - - 0", "lshosts": "HOST_NAME\nn1 X86 E 1.0 8 2G"}, None, None),
    ],
)
def test_node_list_is_a_snapshot(scheduler, outputs, threads, queues, install_command):
    for command, output in outputs.items():
        install_command(command, f"echo '{output}'")
    query = Query.from_interval(None, None)
    rows = import_module(f"corehours.schedulers.{scheduler}").SCHEDULER.fetch_capacity(query).filter(resource="cpu")
    assert select_rows(rows, "node role amount") == [("n1", "provided", 8), ("n1", "down", 8)]
    assert select_rows(rows.head(1), "memory threads_per_core queues") == [(2 << 30, threads, queues)]
    assert rows["start_time"].min() > query.until


@pytest.mark.slow
def test_snapshots_hold_until_the_next_one(tmp_path, monkeypatch):
    for hours, cores, is_down in [(0, 4, False), (2, 4, True), (3, 4, False), (5, 8, False), (6, 8, False)]:
        nodes = [NodeSnapshot("n1", cores, None, None, None, None, is_down)]

        def fetch_capacity(query, nodes=nodes):
            return fetch_snapshot(query, lambda: nodes).with_columns(start_time=query.until + timedelta(seconds=1))

        scheduler = Scheduler("toy", "toyacct", fetch_capacity=fetch_capacity)
        monkeypatch.setattr(registry, "find_accounting_scheduler", lambda _, scheduler=scheduler: scheduler)
        corehours.import_into(tmp_path / "store", until=to_time(hours))
    summary = corehours.load(tmp_path / "store").utilization(summary=True)
    assert select_rows(summary, "provided down") == [(4 * 5 * HOUR + 8 * (HOUR - 1), 4 * HOUR)]


@pytest.mark.slow
@pytest.mark.parametrize("is_live", [False, True])
def test_generated_site_file_passes_its_check_and_hides_no_later_change(slurm, tmp_path, is_live):
    slurm.outages = [("n2", 8, None)]
    slurm.import_hours(0, 10)
    sources, since = ((), to_time(0)) if is_live else ((slurm.store,), None)
    site = corehours.init_site(*sources, file=tmp_path / "site.yaml", since=since)
    assert '- nodes: "n[1-2]"\n        queues: [p]\n        cores: 4\n' in site.read_text()
    slurm.outages = [("n2", 8, 12)]
    slurm.sizes += [(14, ["n1", "n2", "n3"]), (15, ["n1", "n3"])]
    slurm.import_hours(10, 20)
    assert slurm.summarize_store(site=site) == GROWN_TOTALS
    assert corehours.check_site(slurm.store, site=site).is_empty()
