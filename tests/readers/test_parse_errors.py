"""Corrupt input gives an error or a warning: never a traceback, a hang, or an unreported change to other records.

For a longer search, set COREHOURS_FUZZ to the number of rounds.
"""

import os
import random
import re
import shutil
import tarfile
import time
from itertools import pairwise

import pytest

from support.mutations import MUTATIONS, load_source
from support.samples import CORPUS
from support.scheduler_logs import BACCT, QSTAT, format_classad, format_lsf_record, format_pbs_end_record
from support.workloads import FORMAT_WRITERS, generate_workload

ROUND_COUNT = int(os.environ.get("COREHOURS_FUZZ", "1"))
MAX_CPU_SECONDS = 3


def iter_mutated_loads(source, files, seed, baseline):
    """Apply each mutation to one of `files` in turn, and yield a description, the file, its bytes and the result.

    Asserts that the load does not stall, and that the row counts differ from `baseline` only with a new message.
    """
    assert any(baseline.row_counts.values())
    for round_index in range(ROUND_COUNT):
        for mutate in MUTATIONS:
            rng = random.Random(f"{seed} {mutate.__name__} {round_index}")
            file = rng.choice(files)
            description = f"{mutate.__name__} of {file} in round {round_index}"
            original = file.read_bytes()
            mutated = mutate(original, rng)
            file.write_bytes(mutated)
            start_time = time.process_time()
            result = load_source(source)
            assert time.process_time() - start_time < MAX_CPU_SECONDS, description
            file.write_bytes(original)
            is_reported = result.messages != baseline.messages
            assert is_reported or count_rows(result, baseline, original, mutated) == baseline.row_counts, description
            if result.tables:
                yield description, file, mutated, result


def count_rows(result, baseline, original, mutated):
    """Return the row counts, without the entity of an event in which the mutation changed only the uid.

    Users choose the uids of tasks, so such an event is valid, and a reader cannot report it.
    """
    start, _ = find_changed_range(original, mutated)
    line_index = original.count(b"\n", 0, start)
    old_fields, new_fields = (data.split(b"\n")[line_index].split(b",") for data in (original, mutated))
    if len(old_fields) == len(new_fields) == 7 and old_fields[:4] + old_fields[5:] == new_fields[:4] + new_fields[5:]:
        new_uids = {new_fields[4].decode(errors="replace")} - set(baseline.tables["entities"]["uid"])
        return result.row_counts | {"entities": sum(uid not in new_uids for uid in result.tables["entities"]["uid"])}
    return result.row_counts


def count_common_prefix(first, second):
    differences = (index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right)
    return next(differences, min(len(first), len(second)))


def find_changed_range(original, mutated):
    """Return the start and the end of the bytes of `original` that `mutated` replaces."""
    start = count_common_prefix(original, mutated)
    return start, len(original) - count_common_prefix(original[start:][::-1], mutated[start:][::-1])


def list_jobs(result):
    """Return the jobs as dicts. GNU time's IDs are ordinals that shift after a lost record, so they are replaced."""
    jobs = result.tables["jobs"].to_dicts()
    return [job | {"job_id": job["used_cpu_time"]} if job["scheduler"] == "gnutime" else job for job in jobs]


def check_untouched_jobs(file, record_offsets, seed, array_sizes=frozendict()):
    """Assert that a mutation changes no job outside its byte range. Record `i` starts at `record_offsets[i]` of `file`.

    Each record is one job, unless `array_sizes` has its index. A record next to the mutation may be skipped, because
    the boundary between the two may be lost.
    """
    original = file.read_bytes()
    baseline = load_source(file)
    record_ranges = list(pairwise([*record_offsets, len(original)]))
    record_indices = [index for index in range(len(record_ranges)) for _ in range(array_sizes.get(index, 1))]
    expected_jobs = list(zip(record_indices, list_jobs(baseline), strict=True))
    for description, _, mutated, result in iter_mutated_loads(file, [file], seed, baseline):
        start, end = find_changed_range(original, mutated)
        if start < record_offsets[0]:
            continue  # the header applies to all records
        touched = {index for index, (first, last) in enumerate(record_ranges) if first <= end and start <= last}
        actual_jobs = {job["job_id"]: job for job in list_jobs(result)}
        for index, expected in expected_jobs:
            is_adjacent = index - 1 in touched or index + 1 in touched
            if index not in touched and (expected["job_id"] in actual_jobs or not is_adjacent):
                assert actual_jobs.get(expected["job_id"]) == expected, description


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMAT_WRITERS)
def test_mutation_of_generated_log_preserves_untouched_jobs(format_name, write_file):
    def format_jobs(jobs):
        # A record that is joined to a comment becomes part of the comment, so comments are removed.
        return re.sub(r"(?m)^[;#].*\n", "", FORMAT_WRITERS[format_name].write(jobs)).encode()

    jobs = list(generate_workload(4, 5))
    data = format_jobs(jobs)
    # The header ends where a log that starts with another job differs; a record ends where a shorter log differs.
    record_offsets = [count_common_prefix(data, format_jobs(jobs[1:]))]
    record_offsets += [count_common_prefix(data, format_jobs(jobs[:count])) for count in range(1, len(jobs))]
    check_untouched_jobs(write_file(data), record_offsets, format_name)


# The pattern of a record's start, and the number of tasks in each record that is a pending array.
RECORDED_LOGS = {
    "slurm-lab/sacct-default.txt": (rb"[0-9_+]+ ", {}),
    "slurm-lab/sacct-long.txt": (rb"[0-9_+]+ ", {}),
    "slurm-lab/scontrol-show-job.txt": (rb"JobId=", {6: 6}),
    "sge-lab/qstat.xml": (rb" *<job_list", {}),
    "gnutime/appended.txt": (rb"(?:Command exited.*\n)?\tCommand being timed", {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED_LOGS)
def test_mutation_of_recorded_log_preserves_untouched_jobs(name, tmp_path):
    record_start, array_sizes = RECORDED_LOGS[name]
    file = (CORPUS / name).copy_into(tmp_path)
    record_offsets = [match.start() for match in re.finditer(b"(?m)^" + record_start, file.read_bytes())]
    check_untouched_jobs(file, record_offsets, name, array_sizes)


@pytest.mark.slow
def test_mutation_of_one_kronos_job_preserves_other_jobs(tmp_path):
    run_directory = (CORPUS / "kronos" / "nested").copy_into(tmp_path)
    files = sorted(file for file in run_directory.rglob("*") if file.is_file())
    baseline = load_source(run_directory)
    for description, file, _, result in iter_mutated_loads(run_directory, files, "kronos", baseline):
        expected_jobs = [job for job in list_jobs(baseline) if run_directory / job["job_id"] != file.parent]
        actual_jobs = [job for job in list_jobs(result) if run_directory / job["job_id"] != file.parent]
        assert actual_jobs == expected_jobs, description


def check_row_counts(source, files, seed):
    """Run only the checks of `iter_mutated_loads`, for a source in which any line may affect every row."""
    for _ in iter_mutated_loads(source, files, seed, load_source(source)):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["version-1.measured", "version-1.run", "unclebench/recorded/sumsq", "radical/local-1.103-one-pilot.tar.gz"]
)
def test_mutation_of_recorded_run_is_reported(name, tmp_path):
    source = (CORPUS / name).copy_into(tmp_path)
    check_row_counts(source, sorted(file for file in (source, *source.rglob("*")) if file.is_file()), name)


@pytest.mark.slow
def test_mutation_of_extracted_session_is_reported(tmp_path):
    with tarfile.open(CORPUS / "radical" / "local-1.103-one-pilot.tar.gz") as archive:
        archive.extractall(tmp_path)
    files = [file for file in tmp_path.rglob("*") if file.suffix in (".prof", ".json") and file.stat().st_size > 9]
    check_row_counts(tmp_path, sorted(files), "session")


@pytest.mark.slow
def test_mutation_of_diag_file_is_reported(write_file):
    file = write_file(
        "nodename=n1", "WallTime=60.0s", "UserTime=30.0s", "Processors=4", "exitcode=0", name="job.7.diag"
    )
    check_row_counts(file, [file], "diag")


RECORD_PREFIXES = {
    "jobcomp": "JobId=",
    "pbs-accounting": "01/",
    "lsb.acct": '"JOB_FINISH"',
    "qacct": "qname ",
    "tracejob": "Job: ",
}


@pytest.mark.parametrize(("format_name", "prefix"), RECORD_PREFIXES.items())
def test_missing_newline_between_records_is_reported(format_name, prefix, write_file):
    text = FORMAT_WRITERS[format_name].write(list(generate_workload(4, 4))).replace("\n\n", "\n")
    *earlier_records, penultimate_record, last_record = text.split(f"\n{prefix}")
    text = f"\n{prefix}".join(earlier_records) + f"{prefix}{penultimate_record}\n{prefix}{last_record}"
    assert "two records have run together" in load_source(write_file(text.encode())).messages[0]


MERGED_RECORDS = {
    "sacct": (
        ["JobID|State|NCPUS|Elapsed|JobName", "1|FAILED|1|00:01|a2|FAILED|1|00:01|b"],
        "line 2: expected 5 fields, found 9",
    ),
    "truncated PBS record": (
        [format_pbs_end_record()[:90] + format_pbs_end_record(job="8.srv")],
        "line 1: two records",
    ),
    "LSF record without a type": ([format_lsf_record(), format_lsf_record()[5:]], "line 1: .*a line that is no"),
    "HTCondor": ([format_classad() + format_classad(ProcId=3)], "line 1: two records"),
    "qstat without its first line": ([QSTAT[3:]], "line 1: a record without its first line"),
    "bacct": ([BACCT + BACCT.replace("Job <7>", "ob <8>")], "line 4: two records"),
}


@pytest.mark.parametrize(("lines", "expected_message"), MERGED_RECORDS.values(), ids=MERGED_RECORDS)
def test_record_merged_into_adjacent_record_is_reported(lines, expected_message, write_file):
    assert re.search(expected_message, load_source(write_file(*lines)).messages[0])


def test_invalid_first_record_is_not_skipped_as_title(write_file):
    valid_record = "7|md|q|p|4|COMPLETED|0:0"
    assert "line 1: " in load_source(write_file(f"x{valid_record}", valid_record)).messages[0]


def test_report_without_final_newline_warns_of_truncation(write_file):
    assert "line 18: the file stops without a line end" in load_source(write_file(QSTAT[:-2].encode())).messages[0]


def test_unreadable_ubench_results_are_reported_despite_valid_log(tmp_path):
    run_directory = shutil.copytree(CORPUS / "unclebench" / "recorded" / "sumsq", tmp_path / "run")
    (run_directory / "bench_results.yaml").write_bytes(b"\0" * 99)
    assert "bench_results.yaml: binary data" in load_source(run_directory).messages[0]


def test_truncated_event_creates_no_entity(write_file):
    event = "1704067200.000100,exec_start,agent,MainThread,task.000001,,"
    result = load_source(write_file(event, event[:50] + event, name="agent.prof"))
    assert "line 2: two records have run together" in result.messages[0]
    assert result.tables["entities"].equals(load_source(write_file(event, name="agent.prof")).tables["entities"])
