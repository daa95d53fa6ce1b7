"""A screening of the fake PBS, whose nodes cn1 and cn2 are idle."""

import pytest

from corehours import CorehoursWarning, bench
from support.clocks import install_fake_clock
from support.definitions import write_definition
from support.fake_scheduler import install_fake_scheduler
from support.samples import select_rows


def test_slow_node_is_retested_and_rounds_replay_without_new_jobs(tmp_path, monkeypatch):
    install_fake_clock(monkeypatch)
    fake_scheduler = install_fake_scheduler(tmp_path, monkeypatch)
    script = "[ $requested_nodes = cn2 ] && echo n=20 || echo n=10"
    definition = write_definition(
        tmp_path, script, metrics={"n": {"pattern": r"n=(\S+)", "better": "lower", "unit": "ms"}}
    )
    with pytest.warns(CorehoursWarning, match=r"not tested: cn\[3-4\]"):
        nodes = bench.screen(definition, scheduler="pbs")
    assert select_rows(nodes, "node verdict value change") == [
        ("cn1", "ok", 10, 0),
        ("cn2", "slow", 20, 1),
        ("cn3", "untested", None, None),
        ("cn4", "untested", None, None),
    ]
    assert nodes["unit"].to_list() == ["ms", "ms", None, None]
    with pytest.warns(CorehoursWarning, match="not tested"):
        assert bench.find().wait().equals(nodes)
    assert fake_scheduler.submission_count == 3
