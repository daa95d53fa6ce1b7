"""The cases of everything.py and versions.py: every command, every reader, and stress workloads."""

import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from inputs import COMPRESSORS, GENERATOR_FORMATS, LOG_FORMATS, InputFactory
from timing import COREHOURS, Measurement, measure_command

SIZES = ("tiny", "usual", "tenfold")

# An input can provide scheduler commands in bin/ and a run index in corehours/. The user's directories are not used.
_SHELL_PREAMBLE = """source=$1 PATH=$1/bin:$PATH
export XDG_STATE_HOME=$PWD XDG_DATA_HOME=$PWD COREHOURS_RUNS=$PWD
[ -d "$1/corehours" ] && XDG_STATE_HOME=$1
exec """


@dataclass(frozen=True)
class Case:
    """One operation, as a shell command and as a Python call. In both, the variable `source` is the input path."""

    name: str
    input_factory: Callable[[int], Path]
    usual_size: int
    arguments: str  # of the corehours command, in shell syntax
    python_call: str  # a method call on the Trace of `source`, unless it contains "corehours."
    append_source: bool = True  # whether "$source" follows `arguments`

    def make_input(self, size: str) -> Path:
        """Return the path of the input for `size`, which is one of SIZES."""
        item_counts = {"tiny": 5, "usual": self.usual_size, "tenfold": 10 * self.usual_size}
        return self.input_factory(item_counts[size])

    def format_cli_command(self, executable: Path = COREHOURS) -> str:
        command = f"{shlex.quote(str(executable))} {self.arguments}"
        return f'{command} "$source"' if self.append_source else command

    def format_api_command(self) -> str:
        call = self.python_call if "corehours." in self.python_call else f"corehours.load(source).{self.python_call}"
        return format_python_command(f"import corehours; {call}")


def format_python_command(code: str) -> str:
    """Return a shell command that runs `code` with the Python variable `source` set."""
    script = f"import sys; source = sys.argv[1]\n{code}"
    return f'{shlex.join([sys.executable, "-c", script])} "$source"'


def measure_shell_command(command: str, source: Path) -> Measurement:
    """Run `command` once in an empty directory, with the shell variable `source` set."""
    with tempfile.TemporaryDirectory() as working_directory:
        return measure_command(["sh", "-c", _SHELL_PREAMBLE + command, "sh", source], cwd=working_directory)


# An operation is a pair of Case.arguments and Case.python_call.
TOTAL_USAGE = ("usage --total", "usage(total=True)")
UTILIZATION = ("utilization", "utilization()")
UTILIZATION_BY_NODE = ("utilization --by node", "utilization(by='node')")
NODE_CONCURRENCY = ("concurrency --count nodes", "concurrency(count='nodes')")
NODE_HEALTH = ("nodes health", "node_health()")
JOB_OPERATIONS = [
    ("summary", "summary()"),
    ("info", "info()"),
    ("validate --capacity 1e9", "validate(capacity=1e9)"),
    ("jobs -o out.parquet", "jobs().write_parquet('out')"),
    ("jobs -o out.csv", "jobs().write_csv('out')"),
    ("usage --by account --every day", "usage('account', every='day')"),
    UTILIZATION_BY_NODE,
    ("utilization --every 1h", "utilization(every='1h')"),
    ("utilization --chart map --plot out.png", "plot.map().save('out.png')"),
    ("waste", "waste()"),
    ("waste --by account,cause", "waste('account,cause')"),
    ("notify --domain example.org --output-directory out", "notify('out', domain='example.org')"),
    ("energy --by account --every month", "energy('account', every='month')"),
    NODE_HEALTH,
    ("entities", "entities()"),
    ("events", "events()"),
    ("durations --from submit --to start", "durations('submit', 'start')"),
    NODE_CONCURRENCY,
    ("rate --name end --every 1h", "rate('end', '1h')"),
    ("sql 'select max(wait) from jobs'", "sql('select max(wait) from jobs')"),
    ("report -o out.html", "report('out.html')"),
    ("report -o out.xlsx", "report('out.xlsx')"),
    ("report --split-by account -o out", "report('out', split_by='account')"),
    *(
        (f"export --to {format_name} -o out", f"export('out', to='{format_name}')")
        for format_name in ("swf", "kprofile", "perfetto")
    ),
    ("workload -o out.yaml", "workload('out.yaml')"),
    ("import --store out", "corehours.import_into('out', source)"),
]
RUN_OPERATIONS = [
    *(
        (f"bench {command}", f"corehours.bench.find(source).{command}()")
        for command in ("results", "status", "wait", "resume", "cancel")
    ),
    ("bench log", "print(*corehours.bench.find(source).log())"),
    ("bench params", "corehours.bench.params(source)"),
    ('bench compare "$source"', "corehours.bench.compare(source, source)"),
    ("bench publish --repository out", "corehours.bench.publish(source, repository='out')"),
    ("export --to ubench -o out", "export('out', to='ubench')"),
]
# These change the store, so each runs on a copy in the working directory.
STORE_OPERATIONS = {
    "store check": ("", "corehours.check_store('copy')"),
    "store repair": ("", "corehours.repair_store('copy')"),
    "store log": ("", "corehours.read_store_log('copy')"),
    "store undo": ("", "corehours.undo_store_changes('copy')"),
    "store compact": ("", "corehours.compact_store('copy')"),
    "store redact": ("", "corehours.redact_store('copy')"),
    "store delete": ("--where 'cores > 8'", "corehours.delete_from_store('copy', where='cores > 8')"),
}
# The source of these is a site file, which names a store.
SITE_OPERATIONS = [
    ("site init -o out --site", "corehours.init_site(file='out', site=source)"),
    ("site check --site", "corehours.check_site(site=source)"),
    ("budget --site", "corehours.load(site=source).budget()"),
    ("simulate --no-calibrate --site", "corehours.load(site=source).simulate(calibrate=False)"),
    ("simulate --capacity-scale 1.2 --site", "corehours.load(site=source).simulate(capacity_scale=1.2)"),
]
CLUSTER_OPERATIONS = {
    "nodes idle": ("nodes idle --scheduler slurm", "corehours.bench.idle_nodes(scheduler='slurm')"),
    "nodes plan": ("nodes plan all4 --scheduler slurm", "corehours.bench.plan_nodes(['all4'], scheduler='slurm')"),
    "bench screen": (
        'bench screen "$source/b.yaml" --scheduler slurm',
        "corehours.bench.screen(source + '/b.yaml', scheduler='slurm')",
    ),
}


def _build_cases(
    input_factory: Callable[[int], Path], usual_size: int, operations: list[tuple[str, str]]
) -> Iterator[Case]:
    """Yield one case per operation, named after its command-line arguments."""
    for arguments, call in operations:
        yield Case(arguments.removesuffix(' "$source"'), input_factory, usual_size, arguments, call)


def iter_command_cases(inputs: InputFactory) -> Iterator[Case]:
    yield from _build_cases(partial(inputs.make_log, "sacct"), 30_000, JOB_OPERATIONS)
    yield from _build_cases(
        inputs.make_kronos_run, 100, [("series --metric flops --nbins 1000", "series('flops', nbins=1000)")]
    )
    yield from _build_cases(inputs.make_kronos_run, 100, [("classes", "classes()")])
    for name in ("expand", "fold", "count"):
        call = f"corehours.nodes.{name}(open(source).read())"
        yield Case(
            f"nodes {name}", inputs.make_node_names, 10_000, f'nodes {name} - <"$source"', call, append_source=False
        )
    for name, (options, call) in STORE_OPERATIONS.items():
        arguments = f'{name} "$(cp -r "$source" copy && echo copy)" {options}'
        call = f"import shutil; shutil.copytree(source, 'copy'); {call}"
        yield Case(name, inputs.make_store, 30_000, arguments, call, append_source=False)
    yield Case("explain", inputs.make_store, 30_000, "explain 3", "explain(3)")
    yield from _build_cases(inputs.make_site, 30_000, SITE_OPERATIONS)
    for name, operation in CLUSTER_OPERATIONS.items():
        yield Case(name, inputs.make_fake_cluster, 100, *operation, append_source=False)
    yield Case(
        "measure", inputs.make_shell_script, 100, "measure -o out sh", "corehours.measure(['sh', source], 'out')"
    )
    for name, input_factory in (("run", inputs.make_definition), ("campaign", inputs.make_campaign)):
        call = f"corehours.bench.{name}(source, scheduler='local', jobs=2)"
        yield Case(f"bench {name}", input_factory, 300, f"bench {name} --scheduler local --jobs 2", call)
    # It has no input, so its time is the same for all sizes.
    yield Case(
        "examples", inputs.make_node_names, 1, "examples out", "corehours.write_examples('out')", append_source=False
    )
    replay = ("bench replay --scheduler local", "corehours.bench.replay(source, scheduler='local')")
    yield Case("bench replay", inputs.make_workload, 30, *replay)
    yield Case("bench fetch", inputs.make_definition_with_sources, 1000, "bench fetch", "corehours.bench.fetch(source)")
    yield Case("bench list", inputs.make_run_index, 100, "bench list", "corehours.bench.runs()", append_source=False)
    yield from _build_cases(inputs.make_run, 1000, RUN_OPERATIONS)


def iter_reader_cases(inputs: InputFactory) -> Iterator[Case]:
    for format_name in LOG_FORMATS:
        job_count = 30_000 if format_name in GENERATOR_FORMATS else 3000
        yield Case(f"reading {format_name}", partial(inputs.make_log, format_name), job_count, *TOTAL_USAGE)
    yield Case("reading sge-qstat", inputs.make_sge_qstat_xml, 3000, *TOTAL_USAGE)
    yield Case("reading arc-diag", inputs.make_arc_diag_files, 3000, *TOTAL_USAGE)
    yield Case("reading radical", inputs.make_session, 2000, *UTILIZATION)
    yield Case("reading kronos", inputs.make_kronos_run, 100, *TOTAL_USAGE)
    yield Case("reading measure", inputs.make_measurement, 30_000, *TOTAL_USAGE)
    yield Case("reading nextflow with sacct", inputs.make_nextflow_run, 10_000, *TOTAL_USAGE)
    yield Case("reading snakemake", inputs.make_snakemake_benchmarks, 1000, *TOTAL_USAGE)
    yield Case("reading Jobstats summaries", inputs.make_jobstats_log, 30_000, *TOTAL_USAGE)
    yield Case("reading workload", inputs.make_workload, 1000, *TOTAL_USAGE)
    yield Case("reading run", inputs.make_run, 1000, *TOTAL_USAGE)
    yield Case("reading ubench", inputs.make_ubench_results, 1000, "info", "info()")
    for extension in ("csv", "parquet"):
        yield Case(f"reading table {extension}", partial(inputs.make_table, extension), 30_000, *TOTAL_USAGE)
    yield Case("reading a store", inputs.make_store, 30_000, *TOTAL_USAGE)


def iter_stress_cases(inputs: InputFactory) -> Iterator[Case]:
    """Yield the cases that stress one dimension. A count in a case name refers to the tenfold input."""
    for suffix in COMPRESSORS:
        yield Case(f"{suffix} compression", partial(inputs.make_compressed_log, suffix), 10_000, *TOTAL_USAGE)
    yield Case("100 steps per job", inputs.make_log_with_steps, 1000, *TOTAL_USAGE)
    yield Case("job array of 100,000 tasks", inputs.make_job_array_log, 10_000, "waste", "waste()")
    yield Case("4,000-node jobs, utilization by node", inputs.make_wide_job_log, 500, *UTILIZATION_BY_NODE)
    yield Case("4,000-node jobs, node health", inputs.make_wide_job_log, 500, *NODE_HEALTH)
    yield Case("4,000-node jobs, node concurrency", inputs.make_wide_job_log, 500, *NODE_CONCURRENCY)
    yield Case("3,000 daily log files", inputs.make_daily_logs, 300, *TOTAL_USAGE)
    every_minute = ("utilization --every 1m -o out.csv", "utilization(every='1m').write_csv('out')")
    yield Case("one year in 1-minute bins", inputs.make_year_log, 30_000, *every_minute)
    yield Case("1,000 pilots", inputs.make_multi_pilot_session, 100, *UTILIZATION)
    durations = ("durations --set task --stats", "durations(set='task', stats=True)")
    yield Case("all task durations of a session", inputs.make_session, 2000, *durations)


def list_cases(inputs: InputFactory) -> list[Case]:
    return [*iter_command_cases(inputs), *iter_reader_cases(inputs), *iter_stress_cases(inputs)]
