"""`nodes health`, and its pipeline to `bench screen` on the fake PBS, whose nodes cn1 and cn2 are idle."""

import json
import re

import pytest

from support.clocks import install_fake_clock
from support.definitions import write_definition
from support.fake_scheduler import install_fake_scheduler


def write_log(write_file, slow_node):
    lines = ["JobID|JobName|User|State|Elapsed|NCPUS|NodeList"]
    for index in range(60):
        node = f"cn{index % 3 + 1}"
        lines.append(f"{index + 1}|relax|ada|COMPLETED|00:{20 if node == slow_node else 10}:00|4|{node}")
    return write_file(*lines)


@pytest.mark.slow
def test_screen_list_lets_bench_screen_confirm_a_slow_node(run_cli, write_file, tmp_path, monkeypatch):
    install_fake_clock(monkeypatch)
    fake_scheduler = install_fake_scheduler(tmp_path, monkeypatch)
    script = "[ $requested_nodes = cn2 ] && echo n=20 || echo n=10"
    definition = write_definition(tmp_path, script, metrics={"n": {"pattern": r"n=(\S+)", "better": "lower"}})

    def screen_suspects(slow_node):
        node_list = run_cli("nodes", "health", write_log(write_file, slow_node), "--screen-list").stdout.rstrip("\n")
        return run_cli("bench", "screen", definition, "--scheduler", "pbs", "--nodes", node_list, "--output", "json")

    without_suspects = screen_suspects(None)
    assert (without_suspects.exit_status, fake_scheduler.submission_count) == (2, 0)
    assert "nothing to screen" in without_suspects.stderr
    verdicts = {row["node"]: row["verdict"] for row in json.loads(screen_suspects("cn2").stdout)}
    assert verdicts == {"cn1": "ok", "cn2": "slow", "cn3": "untested"}


@pytest.mark.slow
def test_chart_labels_only_the_suspect_node(run_cli, write_file, tmp_path):
    path = tmp_path / "health.svg"
    assert run_cli("nodes", "health", write_log(write_file, "cn2"), "--plot", path).exit_status == 0
    assert re.findall(r">(cn\d)</text>", path.read_text()) == ["cn2", "cn2"]
