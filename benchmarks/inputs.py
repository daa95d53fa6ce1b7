"""Generate benchmark inputs of any size: every format, and workloads that stress one dimension."""

import bz2
import gzip
import json
import lzma
import random
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from compression import zstd
from datetime import UTC, datetime
from pathlib import Path

import jobstats_log
import logs
from site_file import write_site
from timing import COREHOURS, run_generator

TESTS_DIRECTORY = Path(__file__).parent.parent / "tests"
# The tests have writers for the formats that accounting_log.py does not generate.
sys.path.append(str(TESTS_DIRECTORY))
from support import workflows  # noqa: E402
from support.workloads import FORMAT_WRITERS, format_arc_diag, format_sge_qstat_xml, generate_workload  # noqa: E402

# The `--format` of accounting_log.py for each reader format that it generates.
GENERATOR_FORMATS = {
    "sacct": "slurm",
    "sge-accounting": "sge",
    "pbs-accounting": "pbs",
    "lsb.acct": "lsf",
    "htcondor": "htcondor",
    "swf": "swf",
}
LOG_FORMATS = tuple(FORMAT_WRITERS)
COMPRESSORS = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}

_SACCT_HEADER = "JobID|JobName|User|State|Submit|Start|End|Elapsed|NCPUS|NNodes|NodeList|TotalCPU|MaxRSS\n"
_EPOCH = 1_704_067_200  # 2024-01-01
_SECONDS_PER_DAY = 86_400
_METRICS_YAML = "metrics: {n: {pattern: n=(.*), better: lower}}"


def _format_timestamp(offset: int, time_format: str = "%Y-%m-%dT%H:%M:%S") -> str:
    return datetime.fromtimestamp(_EPOCH + offset, UTC).strftime(time_format)


def _format_sacct_row(job_id: int | str, start: int, node_list: str = "cn1", node_count: int = 1) -> str:
    """Format a one-hour job that starts `start` seconds after _EPOCH."""
    times = f"{_format_timestamp(start)}|{_format_timestamp(start)}|{_format_timestamp(start + 3600)}|01:00:00"
    resources = f"{node_count * 64}|{node_count}|{node_list}"
    return f"{job_id}|md|u{start % 97}|COMPLETED|{times}|{resources}|10:00:00|{start % 999}M\n"


def _renumber_uids(text: str, pilot_index: int) -> str:
    """Replace the uids of pilot 0 and its ten tasks in `text` with those of pilot `pilot_index`."""
    text = re.sub(r"\btask\.([0-9]{6})", lambda match: f"task.{int(match[1]) + 10 * pilot_index:06d}", text)
    return text.replace("pilot.0000", f"pilot.{pilot_index:04d}")


class InputFactory:
    """Creates inputs in `directory`. Each public method returns the path of an input, and reuses an existing one."""

    def __init__(self, directory: Path, seed: int) -> None:
        self._directory = directory
        self._seed = seed

    def _get_path(self, name: str) -> Path:
        return self._directory / f"{self._seed}.{name}"

    def _create_if_missing(self, name: str, create: Callable[[Path], object]) -> Path:
        path = self._get_path(name)
        if not path.exists():
            create(path)
        return path

    def _create_file(self, name: str, chunks: Iterable[str]) -> Path:
        return self._create_if_missing(name, lambda path: path.write_text("".join(chunks)))

    def _create_directory(self, name: str, files: Iterable[tuple[str, str]]) -> Path:
        """Create a directory from (relative path, content) pairs."""

        def write_files(directory: Path) -> None:
            for relative_path, text in files:
                (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
                (directory / relative_path).write_text(text)

        return self._create_if_missing(name, write_files)

    def _create_with_command(self, name: str, *command: str | Path) -> Path:
        """Run `command` with the path to create as its last argument."""
        return self._create_if_missing(
            name, lambda path: subprocess.run([*command, path], check=True, capture_output=True)
        )

    def make_log(self, format_name: str, job_count: int) -> Path:
        if format_name in GENERATOR_FORMATS:
            log_path, _ = logs.write_log(self._directory, GENERATOR_FORMATS[format_name], job_count, self._seed)
            return log_path
        return self._create_if_missing(
            f"{format_name}.{job_count}",
            lambda path: path.write_text(
                FORMAT_WRITERS[format_name].write(list(generate_workload(self._seed, job_count)))
            ),
        )

    def make_sge_qstat_xml(self, job_count: int) -> Path:
        return self._create_if_missing(
            f"qstat.{job_count}",
            lambda path: path.write_text(format_sge_qstat_xml(generate_workload(self._seed, job_count))),
        )

    def make_nextflow_run(self, task_count: int) -> Path:
        job_ids = range(1, task_count + 1)
        tasks = (workflows.format_task(job_id, submit=_format_timestamp(job_id)) for job_id in job_ids)
        files = {
            "trace.txt": "\n".join(workflows.separate_cells(workflows.TRACE_HEADER, *tasks, "")),
            "sacct.txt": _SACCT_HEADER + "".join(_format_sacct_row(job_id, job_id) for job_id in job_ids),
        }
        return self._create_directory(f"nextflow.{task_count}", files.items())

    def make_snakemake_benchmarks(self, file_count: int) -> Path:
        def format_file(index: int) -> tuple[str, str]:
            lines = workflows.separate_cells(workflows.EXTENDED_HEADER, workflows.format_benchmark(60 + index), "")
            return f"sample{index}.tsv", "\n".join(lines)

        return self._create_directory(f"snakemake.{file_count}", map(format_file, range(file_count)))

    def make_arc_diag_files(self, job_count: int) -> Path:
        files = ((f"{job.number}.diag", format_arc_diag(job)) for job in generate_workload(self._seed, job_count))
        return self._create_directory(f"diags.{job_count}", files)

    def make_node_names(self, node_count: int) -> Path:
        numbers = random.Random(self._seed).sample(range(2 * node_count), node_count)
        return self._create_file(f"names.{node_count}", (f"cn{number:06d}\n" for number in numbers))

    def make_fake_cluster(self, node_count: int) -> Path:
        """Create a fake Slurm with idle nodes in bin/, and a benchmark b.yaml with the same result on every node."""
        sinfo_output = "".join(f"cn{node:05d}|all*|idle|64|256000|(null)|(null)\n" for node in range(node_count))
        files = {"bin/nodes": sinfo_output, "b.yaml": f"name: b\nrun: echo n=1\n{_METRICS_YAML}"}
        directory = self._create_directory(f"cluster.{node_count}", files.items())
        for command in ("sinfo", "sbatch", "squeue", "sacct", "scancel"):
            shutil.copy(Path(__file__).with_name("instant_slurm.sh"), directory / "bin" / command)
        return directory

    def make_shell_script(self, process_count: int) -> Path:
        return self._create_file(f"script.{process_count}", ["/bin/true\n" * process_count])

    def make_definition(self, execution_count: int) -> Path:
        """Create a benchmark of `execution_count` / 5 cases with five repeats each."""
        values = list(range(max(execution_count // 5, 1)))
        definition = f"name: b\nparameters: {{x: {values}}}\nrepeat: 5\nrun: echo n=$RANDOM\n{_METRICS_YAML}"
        return self._create_file(f"{execution_count}.yaml", [definition])

    def make_campaign(self, execution_count: int) -> Path:
        definition_path = self.make_definition(execution_count // 5)
        entries = (f"  b{index}: {{definition: {definition_path}}}\n" for index in range(5))
        return self._create_file(f"campaign.{execution_count}.yaml", ["name: c\nbenchmarks:\n", *entries])

    def make_definition_with_sources(self, file_count: int) -> Path:
        """Create a benchmark whose source is a directory of `file_count` files."""
        files = ((f"{index}.c", "int x;\n" * 1000) for index in range(file_count))
        directory = self._create_directory(f"code.{file_count}", files)
        definition = f"name: b\nrun: 'true'\nsources: [{{path: {directory}}}]\n"
        return self._create_file(f"fetch.{file_count}.yaml", [definition])

    def make_run(self, execution_count: int) -> Path:
        command = ["env", f"XDG_STATE_HOME={self._directory}", COREHOURS, "bench", "run"]
        arguments = ["--scheduler=local", "--jobs=2", self.make_definition(execution_count), "--run-dir"]
        return self._create_with_command(f"run.{execution_count}", *command, *arguments)

    def make_workload(self, job_count: int) -> Path:
        """Create a workload whose jobs all arrive at once and end at once, so that a replay times only the runner."""
        header = "format: corehours-workload\nversion: 1\njobs:\n"
        job_line = "- {offset: 0, cores: 1, duration: 0.001, time_limit: 60, cpu_share: 0, memory: 1M}\n"
        return self._create_file(f"workload.{job_count}.yaml", [header, job_line * job_count])

    def make_run_index(self, run_count: int) -> Path:
        """Create a state directory (XDG_STATE_HOME) that lists `run_count` small runs."""
        name = f"runs.{run_count}"
        journal = (self.make_run(5) / "corehours-run.jsonl").read_text()
        files = {f"{index}/corehours-run.jsonl": journal for index in range(run_count)}
        index_lines = (json.dumps(f"{self._get_path(name)}/{index}") for index in range(run_count))
        files["corehours/runs.jsonl"] = "\n".join(index_lines)
        return self._create_directory(name, files.items())

    def make_ubench_results(self, execution_count: int) -> Path:
        command = [COREHOURS, "export", self.make_run(execution_count), "--to=ubench", "-o"]
        return self._create_with_command(f"ubench.{execution_count}", *command)

    def make_measurement(self, frame_count: int) -> Path:
        """Extrapolate the first frame of the tests' measurement file to `frame_count` frames."""
        header, first_frame, *_ = (TESTS_DIRECTORY / "corpus/version-1.measured").read_text().splitlines(keepends=True)
        _, *values = json.loads(first_frame)
        frames = (
            json.dumps([second, *(None if value is None else value * second for value in values)]) + "\n"
            for second in range(1, frame_count + 1)
        )
        return self._create_file(f"measured.{frame_count}", (header, *frames))

    def make_jobstats_log(self, job_count: int) -> Path:
        return self._create_file(f"jobstats.{job_count}", jobstats_log.iter_lines(job_count, self._seed))

    def make_table(self, extension: str, job_count: int) -> Path:
        command = [COREHOURS, "jobs", self.make_log("sacct", job_count), "-o"]
        return self._create_with_command(f"jobs.{job_count}.{extension}", *command)

    def make_store(self, job_count: int) -> Path:
        command = [COREHOURS, "import", self.make_log("sacct", job_count), "--store"]
        return self._create_with_command(f"store.{job_count}", *command)

    def make_site(self, job_count: int) -> Path:
        """Return a site file whose store has `job_count` jobs, with one allocation."""
        settings = f"store: {json.dumps(str(self.make_store(job_count).absolute()))}\nallocations: allocations.csv\n"

        def write_files(directory: Path) -> None:
            directory.mkdir()
            (directory / "allocations.csv").write_text("department,since,amount,unit\ndepartment1,2024,1e9,cost\n")
            site_path = write_site(directory)
            site_path.write_text(settings + site_path.read_text())

        return self._create_if_missing(f"site.{job_count}", write_files) / "site.yaml"

    def make_session(self, task_count: int) -> Path:
        session, _ = run_generator("radical_session", self._directory, f"--tasks={task_count}", f"--seed={self._seed}")
        return session

    def make_kronos_run(self, job_count: int) -> Path:
        generator = Path(__file__).with_name("kronos_run.py")
        options = [f"--jobs={job_count}", "--ranks=16", "--frames=100", f"--seed={self._seed}", "--out"]
        return self._create_with_command(f"kronos.{job_count}", sys.executable, generator, *options)

    def make_log_with_steps(self, job_count: int) -> Path:
        suffixes = ["", *(f".{step}" for step in range(100))]
        rows = (_format_sacct_row(f"{job}{suffix}", job) for job in range(1, job_count + 1) for suffix in suffixes)
        return self._create_file(f"steps.{job_count}", (_SACCT_HEADER, *rows))

    def make_job_array_log(self, task_count: int) -> Path:
        rows = (_format_sacct_row(f"7_{task}", task) for task in range(task_count))
        return self._create_file(f"array.{task_count}", (_SACCT_HEADER, *rows))

    def make_wide_job_log(self, job_count: int) -> Path:
        rows = (
            _format_sacct_row(job, job * 3600, f"cn[{job}-{job + 1999},{job + 5000}-{job + 6999}]", node_count=4000)
            for job in range(1, job_count + 1)
        )
        return self._create_file(f"wide.{job_count}", (_SACCT_HEADER, *rows))

    def make_year_log(self, job_count: int) -> Path:
        rows = (_format_sacct_row(index + 1, index * 365 * _SECONDS_PER_DAY // job_count) for index in range(job_count))
        return self._create_file(f"year.{job_count}", (_SACCT_HEADER, *rows))

    def make_daily_logs(self, day_count: int) -> Path:
        def split_log(directory: Path) -> None:
            directory.mkdir()
            lines = self.make_log("pbs-accounting", day_count * 30).read_text().splitlines(keepends=True)
            for day in range(day_count):
                day_lines = lines[len(lines) * day // day_count : len(lines) * (day + 1) // day_count]
                (directory / _format_timestamp(day * _SECONDS_PER_DAY, "%Y%m%d")).write_text("".join(day_lines))

        return self._create_if_missing(f"days.{day_count}", split_log)

    def make_compressed_log(self, suffix: str, job_count: int) -> Path:
        def compress_log(path: Path) -> None:
            with self.make_log("sacct", job_count).open("rb") as source, COMPRESSORS[suffix].open(path, "wb") as target:
                shutil.copyfileobj(source, target)

        return self._create_if_missing(f"slurm.{job_count}.{suffix}", compress_log)

    def make_multi_pilot_session(self, pilot_count: int) -> Path:
        """Create a session of `pilot_count` copies of a pilot with ten tasks, each with new uids."""

        def copy_pilots(directory: Path) -> None:
            template = self.make_session(10)
            for template_file in filter(Path.is_file, template.rglob("*")):
                text = template_file.read_text()
                name = str(template_file.relative_to(template))
                # The client's profiles are appended to. Its JSON documents cannot be, so they are written once.
                is_client_document = _renumber_uids(name, 1) == name and not name.endswith(".prof")
                for pilot_index in range(1 if is_client_document else pilot_count):
                    path = directory / _renumber_uids(name, pilot_index)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("a") as stream:
                        stream.write(_renumber_uids(text, pilot_index))

        return self._create_if_missing(f"pilots.{pilot_count}", copy_pilots)
