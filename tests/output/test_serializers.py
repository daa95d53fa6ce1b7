import csv
import io
import json

import polars as pl

from corehours.output import serializers
from support.report_sources import format_job_log


def test_csv_neutralizes_formulas_and_json_keeps_them(run_cli, write_file):
    safe_names = ["-O2", "-1.5e+3", "-march=native -O3", "[red]x[/]"]
    formulas = ["=cmd|x", "@SUM(1)", "-2+3", "+cmd|'/c calc'!A0"]
    source = write_file(*format_job_log(*safe_names, *formulas))
    csv_rows = csv.DictReader(run_cli("jobs", source, "--output=csv").stdout.splitlines())
    assert [row["name"] for row in csv_rows] == [*safe_names, *(f"'{formula}" for formula in formulas)]
    assert [row["name"] for row in run_cli("jobs", source, "--output=json").rows] == [*safe_names, *formulas]


def test_json_array_spans_frames_and_batches(monkeypatch):
    monkeypatch.setattr(serializers, "_BATCH_ROWS", 2)
    frames = [pl.DataFrame({"a": []}), pl.DataFrame({"a": [1, 2, 3]}), pl.DataFrame({"b": ["x\ny"]})]
    serializers.write_json_array(frames, stream := io.BytesIO())
    assert json.loads(stream.getvalue()) == [{"a": 1}, {"a": 2}, {"a": 3}, {"b": "x\ny"}]
