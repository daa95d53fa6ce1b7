"""Write `release-0.1/`: what commit aac1031 stores, and what it reads back. Never run it with a later version.

Usage, in a checkout of that commit: .venv/bin/python PATH/TO/write_fixtures.py
"""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import time
import types
import warnings
from annotationlib import Format
from importlib import import_module
from pathlib import Path
from typing import get_args, get_origin

import click
import msgspec

import corehours

OUTPUT_DIRECTORY = Path(__file__).with_name("release-0.1")
# Absolute paths in the fixtures start with this directory. The tests replace it with their own.
WORKING_DIRECTORY = Path("/tmp/corehours-fixtures")
CHECKOUT = Path.cwd()
COREHOURS = [sys.executable, "-m", "corehours"]
TABLE_NAMES = ("jobs", "entities", "events", "placements", "capacity", "holds", "frames", "operations", "results")

# Both definitions block in their second case until the file `proceed` exists.
BLOCK = f"touch {WORKING_DIRECTORY}/blocked; until test -e {WORKING_DIRECTORY}/proceed; do sleep 0.05; done"
NATIVE_DEFINITION = f"""\
name: squares
parameters: {{n: [2, 3, 4]}}
build: echo 100 >offset
run: |
  if test $n = 3; then {BLOCK}; fi
  echo "square=$((n * n + $(cat "$BUILD_DIR/offset")))"
resources: {{cores: 1, time: 10m}}
warmup: 1
metrics:
  square: {{pattern: 'square=(\\S+)', unit: ops, better: higher, min: 1, max: 1000, pick: last}}
"""
JUBE_DEFINITION = f"""\
<jube><benchmark name="cubes" outpath="out">
  <parameterset name="p"><parameter name="n" type="int">2,3,4</parameter></parameterset>
  <patternset name="m"><pattern name="cube" type="int" unit="ops">cube=$jube_pat_int</pattern></patternset>
  <step name="execute"><use>p</use><do>if test $n = 3; then {BLOCK}; fi</do><do>echo cube=$(($n * $n * $n))</do></step>
  <analyser name="a"><use>m</use><analyse step="execute"><file>stdout</file></analyse></analyser>
  <result><use>a</use><table name="t" sort="n"><column>n</column><column>cube</column></table></result>
</benchmark></jube>
"""
SACCT_TEXT = """\
JobID|Cluster|JobName|User|Group|Account|Partition|State|ExitCode|Submit|Start|End|Elapsed|Timelimit|TotalCPU|NCPUS|\
NNodes|ReqCPUS|ReqMem|MaxRSS|NodeList|AllocTRES|TRESUsageInTot|QOS
41_1|orion|md|ada|chem|p1|gpu|COMPLETED|0:0|2024-01-01T00:00:00|2024-01-01T00:10:00|2024-01-01T01:10:00|01:00:00|\
02:00:00|03:00:00|4|1|4|8G||cn1|billing=6,cpu=4,gres/gpu=2,mem=8G,node=1||high
41_1.batch|orion|batch|||p1||COMPLETED|0:0|2024-01-01T00:10:00|2024-01-01T00:10:00|2024-01-01T01:10:00|01:00:00||\
03:00:00|4|1|4||2G|cn1|cpu=4,gres/gpu=2,mem=8G,node=1|cpu=03:00:00,gres/gpuutil=150,mem=2G|
42|orion|md|grace|phys|p2|cpu|FAILED|0:9|2024-01-01T00:00:00|2024-01-01T00:20:00|2024-01-01T00:30:00|00:10:00|\
01:00:00|00:05:00|8|2|8|4G||cn[2-3]|billing=8,cpu=8,mem=4G,node=2||low
"""


def write_interrupted_run(name, definition_file, definition_text, *options):
    """Copy a run's directory while its second case is running, which is the state that a power failure leaves."""
    Path(definition_file).write_text(definition_text)
    command = [*COREHOURS, "bench", "run", definition_file, "--scheduler=local", f"--run-dir={name}", *options]
    with subprocess.Popen(command):
        while not Path("blocked").exists():
            time.sleep(0.05)
        time.sleep(2)
        shutil.copytree(name, Path("interrupted", name))
        Path("proceed").touch()
    Path("blocked").unlink()
    Path("proceed").unlink()


def build_example_value(annotation, depth=0):
    """Return a value of type `annotation` in which no struct field has its default."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is types.UnionType:
        return build_example_value(arguments[0], depth)
    if origin is list:
        return [build_example_value(arguments[0], depth)]
    if origin is dict:
        return {"key": build_example_value(arguments[1], depth)}
    if not issubclass(annotation, msgspec.Struct):
        return {str: "text", int: 7, float: 7.5, bool: True}[annotation]
    values = {}
    for field in msgspec.structs.fields(annotation):
        is_recursive = annotation in get_args(field.type)
        if field.default is True:
            values[field.name] = False
        elif not (is_recursive and depth):
            values[field.name] = build_example_value(field.type, depth + is_recursive)
    return annotation(**values)


def write_every_journal_record():
    events = import_module("corehours.bench.events")
    records = [build_example_value(record_type) for record_type in (events.Header, *get_args(events.Event))]
    Path("every-journal-record.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(records))


def write_measurement():
    for rank in range(2):
        variables = {
            "SLURM_PROCID": str(rank),
            "SLURM_STEP_NUM_TASKS": "2",
            "SLURM_STEP_ID": "0",
            "SLURM_JOB_ID": "77",
            "SLURM_CPUS_PER_TASK": "2",
            "SLURM_CLUSTER_NAME": "orion",
            "SLURM_JOB_ACCOUNT": "p1",
            "SLURM_JOB_PARTITION": "cpu",
            "SLURMD_NODENAME": f"cn{rank + 1}",
        }
        script = "head -c 9000000 /dev/urandom | gzip >data; sync data; sleep 0.2; rm data"
        subprocess.run([*COREHOURS, "measure", "-o", "measurement", "sh", "-c", script], env=os.environ | variables)


def write_store():
    sys.path.insert(0, str(CHECKOUT / "tests"))
    sessions = import_module("sessions")
    Path("sacct.txt").write_text(SACCT_TEXT)
    relative_profile = shutil.copy(sessions.old(Path("old")) / "pilot.0000" / "bootstrap_1.prof", "relative.prof")
    pilot_run = sessions.Run(Path("session")).pilot(own=["cn9"], job_id="42")
    pilot_run.task("task.0", 20, 40, (0, 1), gpu=0.5, name="sim.1").tasks["task.0"]["exit_code"] = 0
    corpus = CHECKOUT / "tests" / "corpus"
    for source in ("slurm-lab/scontrol-show-job.txt", "kronos/nested"):
        subprocess.run(["cp", "-r", corpus / source, "."], check=True)
    sources = ["sacct.txt", "scontrol-show-job.txt", pilot_run.save(), relative_profile, "nested", "measurement"]
    for source in (*sources, "finished-run"):
        corehours.import_into("store", source, timezone="UTC")


def write_expected_tables(source):
    """Save the non-empty tables of `source`. Entity numbers hold only within one trace, so `uid` replaces them."""
    trace = corehours.load(source, timezone="UTC", all_columns=True)
    uids = trace.table("entities").select("entity", "uid")
    for name in TABLE_NAMES:
        table = trace.jobs(all_columns=True) if name == "jobs" else trace.table(name)
        if "entity" in table:
            table = table.drop("uid", strict=False).join(uids, "entity", "left").drop("entity")
        if table.height:
            Path("expected", source).mkdir(parents=True, exist_ok=True)
            table.write_parquet(f"expected/{source}/{name}.parquet")


def list_options(command, path=()):
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from list_options(command.get_command(context, name), (*path, name))
    else:
        options = (parameter for parameter in command.params if isinstance(parameter, click.Option))
        yield " ".join(path), sorted(name for option in options for name in (*option.opts, *option.secondary_opts))


def write_documented_names():
    """Save the calls of python.md and of the notebook adapter with their parameters, and all options and columns."""
    radical = import_module("corehours.radical")
    owners = {
        "corehours": corehours,
        "corehours.bench": corehours.bench,
        "corehours.charts": corehours.charts,
        "corehours.nodes": corehours.nodes,
        "trace": corehours.Trace,
        "trace.plot": import_module("corehours.charts.plots").Plots,
        "chart": corehours.charts.Chart,
        "run": corehours.bench.Run,
        **{name: getattr(radical, name) for name in ("Session", "Entity", "Experiment")},
    }
    calls = re.findall(r"(?m)^- `([\w.]+)", (CHECKOUT / "docs" / "python.md").read_text())
    for owner in ("Session", "Entity", "Experiment"):
        calls += [f"{owner}.{name}" for name in vars(owners[owner]) if not name.startswith("_")]
    signatures = {}
    for call in calls:
        owner, _, name = call.rpartition(".")
        member = getattr(owners[owner], name)
        signature = callable(member) and inspect.signature(member, annotation_format=Format.STRING)
        parameters = signature.parameters.values() if signature else ()
        signatures[call] = {each.name: f"{each.kind.name} {each.default!r}" for each in parameters}
    schema = import_module("corehours.model.schema")
    names = {
        "calls": signatures,
        "run_options": sorted(import_module("corehours.bench.choices").Choices.__annotations__),
        "adapter_constants": sorted(name for name in vars(radical) if name.isupper()),
        "commands": dict(list_options(import_module("corehours.cli.program").program)),
        "columns": {name: str(column.kind.dtype) for name, column in schema.COLUMNS.items()},
        "tables": schema.TABLES,
        "formats": [each.name for each in corehours.readers.formats()],
    }
    lines = (f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in names.items())
    Path("documented-names.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    warnings.simplefilter("ignore")
    shutil.rmtree(WORKING_DIRECTORY, ignore_errors=True)
    WORKING_DIRECTORY.mkdir()
    os.chdir(WORKING_DIRECTORY)
    os.environ |= {"XDG_STATE_HOME": str(WORKING_DIRECTORY / "state"), "LOADEDMODULES": "gcc/14:mpi/5", "TZ": "UTC"}
    write_interrupted_run("native-run", "squares.yaml", NATIVE_DEFINITION, "--jobs=1", "--max-wait=2h")
    write_interrupted_run("jube-run", "cubes.xml", JUBE_DEFINITION)
    Path("proceed").touch()
    Path("squares.yaml").write_text(NATIVE_DEFINITION.replace("max: 1000", "max: 110"))
    subprocess.run([*COREHOURS, "bench", "run", "squares.yaml", "--scheduler=local", "--run-dir=finished-run"])
    corehours.bench.publish("finished-run", repository="repository")
    shutil.copytree("repository/results", "published")
    write_every_journal_record()
    write_measurement()
    write_store()
    for source in ("store", "measurement", "published", "finished-run"):
        write_expected_tables(source)
    write_documented_names()
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    (OUTPUT_DIRECTORY / "finished-run").mkdir(parents=True)
    for name in ("interrupted", "measurement", "published", "store", "expected"):
        shutil.copytree(name, OUTPUT_DIRECTORY / name, symlinks=True)
    for name in ("every-journal-record.jsonl", "documented-names.json", "finished-run/corehours-run.jsonl"):
        shutil.copy(name, OUTPUT_DIRECTORY / name)


if __name__ == "__main__":
    main()
