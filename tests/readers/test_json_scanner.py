"""JSON is read piece by piece, with the same result wherever the pieces end."""

import gzip
import json
import tracemalloc

import pytest
from polars.testing import assert_frame_equal

import corehours
from corehours.errors import InputError
from corehours.readers import json_scanner
from corehours.readers.formats.slurm import sacct_json
from corehours.readers.formats.table import containers
from corehours.readers.json_scanner import InvalidJsonError, RawScanner, ValueScanner
from support.workloads import FORMAT_WRITERS, generate_workload

ITEMS = [{"a": '},{"\\', "b": [1, {"c": None}]}, -12345.678e-9, "é😀\n" * 9, [], {}, True, 10**30]
DOCUMENT = json.dumps({"né": 1704067200, "jobs": ITEMS, "empty": []}, indent=1, ensure_ascii=False)
QSTAT_JOB = """        "%d.server":{
            "Job_Name":"say "hi" \\d",
            "job_state":"Q",
            "Variable_List":{
                "A":"}",
                "B":"unclosed
            },
            "Resource_List":{
                "ncpus":04
            }
        }"""


def scan_document(scanner_class, text, piece_size):
    content, decode = (text.encode(), json.loads) if scanner_class is RawScanner else (text, lambda value: value)
    scanner = scanner_class(content[start : start + piece_size] for start in range(0, len(content), piece_size))
    return {
        key: list(map(decode, scanner.iter_items())) if scanner.peek_token() == "[" else decode(scanner.read_value())
        for key in scanner.iter_keys()
    }


@pytest.mark.parametrize("scanner_class", [RawScanner, ValueScanner])
def test_result_does_not_depend_on_the_piece_size(scanner_class):
    for piece_size in range(1, 70):
        assert scan_document(scanner_class, DOCUMENT, piece_size) == json.loads(DOCUMENT)


@pytest.mark.parametrize("scanner_class", [RawScanner, ValueScanner])
def test_every_truncation_is_an_error(scanner_class):
    for length in range(len(DOCUMENT)):
        with pytest.raises(InvalidJsonError):
            scan_document(scanner_class, DOCUMENT[:length], 50)


@pytest.mark.parametrize("scanner_class", [RawScanner, ValueScanner])
@pytest.mark.parametrize("invalid_item", ['{"a": x}', "1 2", "]]"])
def test_error_names_its_line(scanner_class, invalid_item):
    with pytest.raises(InvalidJsonError, match="line 32: "):
        scan_document(scanner_class, '{"jobs": [\n' + "1,\n" * 30 + invalid_item + "\n" * 30 + "]}", 7)


def test_record_over_the_limit_is_an_error(monkeypatch):
    monkeypatch.setattr(json_scanner, "MAX_RECORD_BYTES", 100)
    with pytest.raises(InvalidJsonError, match="over the limit"):
        scan_document(RawScanner, json.dumps({"jobs": ["x" * 1000]}), 10)


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["sacct-json", "pbs-json", "htcondor-json"])
def test_concatenated_compressed_responses_are_read_in_small_pieces(format_name, write_file, monkeypatch):
    jobs = list(generate_workload(1, 20))
    write = FORMAT_WRITERS[format_name].write
    expected = corehours.load(write_file(write(jobs).encode(), name="whole")).jobs().drop("source")
    monkeypatch.setattr(json_scanner, "PIECE_SIZE", 37)
    monkeypatch.setattr(sacct_json, "_ROWS_PER_CHUNK", 8)
    text = f"{write(jobs[:9])}\n[ada@login ~]$ again\n{write(jobs[9:])}\n[ada@login ~]$\n"
    path = write_file(gzip.compress(text.encode()), name="parts.gz")
    assert_frame_equal(corehours.load(path).jobs().drop("source"), expected)


@pytest.mark.slow
@pytest.mark.parametrize("piece_size", [1, 11, 47, 200])
def test_qstat_json_is_repaired_across_pieces(piece_size, write_file, monkeypatch):
    monkeypatch.setattr(json_scanner, "PIECE_SIZE", piece_size)
    text = '{\n    "pbs_version":"18",\n    "Jobs":{\n' + ",\n".join(QSTAT_JOB % n for n in (1, 2)) + "\n    }\n}\n"
    jobs = corehours.load(write_file(text.encode(), name="qstat")).jobs()
    assert jobs.select("name", "cores").rows() == [('say "hi" \\d', 4)] * 2


@pytest.mark.slow
@pytest.mark.parametrize("is_array", [True, False])
def test_table_has_the_keys_and_types_of_all_its_parts(is_array, write_file, monkeypatch):
    monkeypatch.setattr(containers, "_JSON_PART_BYTES", 1)
    common = {"start_time": "2026-01-01T00:00:00Z", "end_time": "2026-01-01T01:00:00Z", "cores": 2}
    rows = [{"job_id": 1, **common, "name": None}, {"job_id": "2_1", **common, "name": "b", "user": "ada"}]
    text = json.dumps(rows) if is_array else "".join(f"{json.dumps(row)}\n" for row in rows)
    jobs = corehours.load(write_file(text.encode(), name="jobs.json")).jobs()
    assert jobs.select("job_id", "name", "user").rows() == [("1", None, None), ("2_1", "b", "ada")]
    with pytest.raises(InputError, match="the table cannot be read"):
        corehours.load(write_file(text[:-9].encode(), name="cut.json"))


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["sacct-json", "pbs-json", "htcondor-json"])
def test_memory_does_not_grow_with_the_document(format_name, write_file):
    text = FORMAT_WRITERS[format_name].write(list(generate_workload(1, 400)))
    corehours.load(write_file(text.encode(), name="small"))  # imports the modules
    path = write_file((text[:70_000] + text[70_000:].replace(",\n", ",\n" + " " * 10_000)).encode(), name="large")
    tracemalloc.start()
    try:
        corehours.load(path)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < path.stat().st_size / 3
