"""Which members of a directory or archive are read."""

import bz2
import errno
import gzip
import io
import json
import logging
import os
import random
import shutil
import tarfile
import warnings
import zipfile

import pytest

import corehours
from corehours import CorehoursWarning, InputError
from corehours.readers.io import directories
from support.kronos_results import write_two_job_run
from support.samples import MONTH_END, select_rows
from support.sessions import build_two_task_session
from support.workloads import FORMAT_WRITERS, generate_workload

FIVE_JOBS = MONTH_END.read_bytes()
OTHER_JOB = b"JobID|State|Elapsed|NCPUS\n9001|COMPLETED|01:00:00|4\n"
TIME_REPORT = b"0.47user 0.03system 0:01.01elapsed 49%CPU (0avgtext+0avgdata 1024maxresident)k\n"
NUMBER_TABLE = (" ".join(map(str, range(1, 19))) + "\n").encode() * 3
PLAN = b"JobName,Partition,NCPUS,Elapsed\nbig,cpu,128,10:00:00\n"


def write_files(directory, contents):
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def build_tar(contents):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def build_zip(contents):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def read_tree(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def load_with_warnings(*sources, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        trace = corehours.load(*sources, **options)
    return trace, [str(warning.message) for warning in caught]


def count_records(source):
    info = load_with_warnings(source)[0].info()
    return info.select("jobs", "events", "damaged").sum().row(0)


@pytest.fixture(scope="module")
def scheduler_outputs():
    """The content of a file in each format, with jobs that no other input of these tests has."""
    jobs = list(generate_workload(7, 3))
    return {name: writer.write(jobs).encode() for name, writer in FORMAT_WRITERS.items()}


def build_non_logs(scheduler_outputs):
    documents = [{"meta": {"a": 1}}, {"jobs": [{"id": 1}]}, {"task": [{"uid": "x"}]}, {"time_series": {"a": [1]}}]
    files = {
        "README.md": b"# Runs\n\n| JobID | Elapsed | NCPUS |\n|---|---|---|\n| 2 | 01:00:00 | 64 |\n",
        "table.md": b"| JobID | State | NCPUS |\n|---|---|---|\n| 2 | FAILED | 64 |\n",
        "thermo.dat": NUMBER_TABLE,
        "plan.csv": PLAN,
        "jobs.csv": b"job_id,user,state,cores,start_time\n7,ada,completed,4,2024-01-01T00:00:00\n",
        "job.err": TIME_REPORT,
        "job.out": b"JobId=7 JobName=x\n   UserId=ada(1) GroupId=g(1)\n   JobState=RUNNING\nstep 1 converged\n",
        "squeue.txt": b"JOBID PARTITION NAME USER ST TIME\n7 cpu x ada R 1:00\n",
        "variables.sh": b"nodename=a\nexitcode=0\n",
        "notes.yaml": b"author: ada\nBenchmark_name: hpl\n",
        "haskell.prof": b"Time and Allocation Profiling Report\n",
        "empty": b"",
        "core": b"\x7fELF\0\0\1",
        "letter.txt": "Dear all,\n".encode("utf-16"),
        "sheet.xlsx": build_zip({"xl/workbook.xml": b"<workbook/>"}),
        "absolute.tar": build_tar({"/etc/motd": b"hello\n"}),
        **{f"document-{index}.json": json.dumps(document).encode() for index, document in enumerate(documents)},
    }
    return files | {f"{name}.log": b"DEBUG: the reply was\n" + text for name, text in scheduler_outputs.items()}


def pack_randomly(name, content, generator):
    packers = [bytes, bytes, gzip.compress, bz2.compress]
    packers += [lambda data: build_tar({name: data}), lambda data: build_zip({name: data})]
    packer = generator.choice(packers)
    packed = packer(content)
    is_truncated = packer is not bytes and generator.random() < 0.3
    return packed[: generator.randrange(len(packed))] if is_truncated else packed


@pytest.mark.parametrize("seed", range(8))
def test_non_log_files_change_no_total_and_stop_no_load(seed, scheduler_outputs, tmp_path):
    generator = random.Random(seed)
    directory = tmp_path / "source"
    sources = [
        lambda: write_files(directory, {"a.txt": FIVE_JOBS, "logs/b.gz": gzip.compress(OTHER_JOB)}),
        lambda: build_two_task_session(directory).write_files(),
        lambda: write_two_job_run(directory),
        lambda: write_files(
            directory, {"log": generator.choice([scheduler_outputs[name] for name in ("qacct", "bjobs")])}
        ),
    ]
    sources[seed % len(sources)]()
    expected = count_records(directory)
    assert any(expected)
    for name, content in build_non_logs(scheduler_outputs).items():
        prefix = generator.choice(["", "0", "z", "logs/", "pilot.1/", "202603_orion/work/"])
        if not (name.endswith(".prof") and seed % len(sources) == 1):  # in a session, this is a damaged profile
            write_files(directory, {prefix + name: pack_randomly(name, content, generator)})
    members = list(read_tree(directory).items())
    generator.shuffle(members)
    archive = tmp_path / "archive"
    archive.write_bytes(generator.choice([build_tar, build_zip])(dict(members)))
    assert count_records(directory) == count_records(archive) == expected


def test_every_format_has_a_signature_that_its_files_satisfy(scheduler_outputs, tmp_path):
    logs = {name: content for name, content in scheduler_outputs.items() if name != "gnutime"}
    trace, messages = load_with_warnings(write_files(tmp_path, logs))
    assert (trace.info().height, messages) == (len(logs), [])


def test_skipped_files_are_listed_in_one_warning(tmp_path):
    outputs = {f"slurm-{number}.out": b"done\n" + TIME_REPORT for number in range(8, 12)}
    notes = {f"{letter}.md": b"notes\n" for letter in "abcdefg"}
    trace, [message] = load_with_warnings(write_files(tmp_path, {"sacct.txt": FIVE_JOBS, **outputs, **notes}))
    assert trace.jobs().height == 5
    assert message.startswith("skipped 11 files: ")
    assert all(f"/{name}: unknown format" in message for name in notes)
    assert "slurm-10.out: a job's output, so it may repeat jobs (and 3 similar)" in message


def test_reports_without_signature_are_read_if_there_is_no_log(tmp_path):
    reports = write_files(tmp_path / "a", {"1.err": TIME_REPORT, "2.err": b"done\n" + TIME_REPORT, "plan.csv": PLAN})
    assert load_with_warnings(reports, MONTH_END)[0].jobs().height == 7
    transcripts = write_files(tmp_path / "b", {"1": b"$ sacct -P\n" + FIVE_JOBS, "2": b"$ sacct -P\n" + OTHER_JOB})
    assert corehours.load(transcripts).jobs().height == 6


@pytest.mark.parametrize("content", [NUMBER_TABLE, PLAN])
def test_directory_of_tables_has_nothing_to_read(content, tmp_path):
    with pytest.raises(InputError, match="nothing to read among 1 file"):
        corehours.load(write_files(tmp_path, {"table": content}))


@pytest.mark.parametrize(("format_name", "job_count"), [("swf", 3), ("gnutime", 1), ("slurm", 5)])
def test_requested_format_needs_no_signature(format_name, job_count, tmp_path):
    table = b"".join(b"%d" % number + NUMBER_TABLE.splitlines(True)[0][1:] for number in (1, 2, 3))
    write_files(tmp_path, {"a": b"title\n" + FIVE_JOBS, "b": table, "c": TIME_REPORT, "d": b"notes\n"})
    assert load_with_warnings(tmp_path, format=format_name)[0].jobs().height == job_count


@pytest.mark.parametrize("export_format", ["swf", "kprofile"])
def test_export_is_counted_only_without_its_source(export_format, tmp_path):
    trace = corehours.load(MONTH_END).filter(where="duration IS NOT NULL")
    trace.export(tmp_path / f"export.{export_format}", to=export_format)
    assert corehours.load(tmp_path).jobs().height == 4
    with pytest.warns(CorehoursWarning, match="exported by corehours"):
        assert corehours.load(write_files(tmp_path, {"sacct.txt": FIVE_JOBS})).jobs().height == 5


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: build_tar({"sacct.txt": data})])
def test_truncated_log_is_an_error(pack, tmp_path):
    packed = pack(OTHER_JOB + b"".join(b"%d|COMPLETED|01:00:00|4\n" % number for number in range(1000)))
    with pytest.raises(InputError, match=r"old.*: truncated"):
        corehours.load(write_files(tmp_path, {"new": FIVE_JOBS, "old": packed[: len(packed) // 2]}))


@pytest.mark.parametrize("order", [1, -1])
def test_log_inside_a_session_is_listed_and_not_counted(order, tmp_path):
    session = read_tree(build_two_task_session(tmp_path / "session").write_files())
    members = {"run/a.txt": FIVE_JOBS, **{f"run/{name}": content for name, content in session.items()}}
    members["sacct.txt"] = OTHER_JOB
    (tmp_path / "archive").write_bytes(build_tar(dict(list(members.items())[::order])))
    trace, [message] = load_with_warnings(tmp_path / "archive")
    assert trace.jobs()["job_id"].to_list() == ["9001"]
    assert "run/a.txt: sacct file in a directory of the format radical" in message


def test_unrelated_json_inside_a_session_is_not_read_as_its_records(tmp_path):
    directory = build_two_task_session(tmp_path).write_files()
    write_files(directory, {"plan.json.gz": gzip.compress(b'{"task": [{"uid": "x"}]}')[:-4]})
    assert count_records(directory) == (0, 26, 0)


@pytest.mark.parametrize("path", ["pilot.1/b", "pilot.0001/b", "202603_orion/work/b", "cases/case-1.1/b"])
def test_log_is_read_in_a_directory_that_is_only_named_like_that_of_a_format(path, tmp_path):
    assert corehours.load(write_files(tmp_path, {"a": FIVE_JOBS, path: OTHER_JOB})).jobs().height == 6


def test_symbolic_links_are_followed_once(tmp_path):
    write_files(tmp_path, {"source/a": FIVE_JOBS, "other/b": OTHER_JOB, "unrelated": OTHER_JOB.replace(b"9", b"8")})
    links = {"source/old": "../other", "source/same": "../other", "other/back": "../source", "source/up": ".."}
    for name, target in (links | {"source/dangling": "missing"}).items():
        (tmp_path / name).symlink_to(target)
    trace, [message] = load_with_warnings(tmp_path / "source")
    assert trace.info()["jobs"].to_list() == [5, 1]
    assert message.startswith("skipped 2 files")


def test_unreadable_directory_is_listed(tmp_path, monkeypatch):
    (write_files(tmp_path, {"a": FIVE_JOBS}) / "lost+found").mkdir()
    list_entries = directories._list_entries

    def deny_access(directory):  # The tests may run as root, for whom permissions have no effect.
        if directory.endswith("lost+found"):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        return list_entries(directory)

    monkeypatch.setattr(directories, "_list_entries", deny_access)
    with pytest.warns(CorehoursWarning, match=r"lost\+found: Permission denied"):
        assert corehours.load(tmp_path).jobs().height == 5


def test_import_into_a_nested_store_reads_the_reports_beside_it(tmp_path):
    write_files(tmp_path, {"job.err": TIME_REPORT})
    corehours.import_into(tmp_path / "store", tmp_path)
    assert corehours.load(tmp_path / "store").jobs().height == 1


def test_nested_store_is_read_and_archived_store_is_rejected(tmp_path, caplog):
    corehours.import_into(tmp_path / "data" / "store", MONTH_END)
    write_files(tmp_path / "data", {"new.txt": OTHER_JOB})
    with caplog.at_level(logging.INFO, "corehours"):
        trace = corehours.load(tmp_path / "data")
    assert sorted(select_rows(trace.info(), "format jobs")) == [("sacct", 1), ("store", 5)]
    assert "has 2 formats, and totals include all: sacct, store" in caplog.text
    with pytest.raises(InputError, match=r"data\.tar/store: .*extract it first"):
        corehours.load(shutil.make_archive(tmp_path / "data", "tar", tmp_path / "data"))
