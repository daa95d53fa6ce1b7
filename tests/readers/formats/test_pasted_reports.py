"""Command output that was pasted into a mail, a ticket or a web page reads like the original."""

import re
import textwrap

import pytest
from polars.testing import assert_frame_equal

import corehours
from support.samples import CORPUS, select_rows
from support.scheduler_logs import BACCT, QSTAT, format_classad

REPORTS = {
    "bacct": BACCT,
    "qstat": QSTAT,
    "tracejob": "Job: 7.srv\n01/01/2024 00:00:00  S    Job Queued at request of a@h, owner = a@h, job name = md\n",
    "qacct": (CORPUS / "sge-lab" / "qacct-parallel.txt").read_text(),
    "htcondor": f"{format_classad()}\n{format_classad(ProcId=3)}",
    "arcstat": "Job: https://ce/7\n State: Finished\n Used Wall Time: 1 hour 2 minutes\n",
    "gnutime": (CORPUS / "gnutime" / "appended.txt").read_text(),
}
PASTE_TRANSFORMS = {
    "non-breaking spaces": lambda text: text.replace(" ", "\xa0"),
    "runs of spaces from a web page": lambda text: text.expandtabs().replace("  ", "\xa0 "),
    "indented": lambda text: textwrap.indent(text, "    "),
    "indented, with tabs expanded": lambda text: textwrap.indent(text, "  ").expandtabs(),
    "quoted": lambda text: "Hello,\n" + "".join(f"> {line}\n" if line else ">\n" for line in text.splitlines()),
    "ANSI colours": lambda text: re.sub("(?m)^(Job|ru_wall|Owner)", "\x1b[01;31m\x1b[K\\1\x1b[m\x1b[K", text),
}


@pytest.mark.slow
@pytest.mark.parametrize("report", REPORTS.values(), ids=REPORTS)
def test_pasted_report_gives_the_same_jobs(report, write_file, subtests):
    def load_jobs(text):
        return corehours.load(write_file(text.encode(), name="log")).jobs()

    expected = load_jobs(report)
    for description, transform in PASTE_TRANSFORMS.items():
        with subtests.test(description):
            assert_frame_equal(load_jobs(transform(report)), expected)


@pytest.mark.parametrize(
    "report",
    [BACCT.replace("<md>", "<m\xa0d>").replace("TERM", "\xa0TERM").replace("; ", ";"), format_classad(Cmd='"m\xa0d"')],
    ids=["bacct", "htcondor"],
)
def test_non_breaking_space_in_a_job_name_is_preserved(report, load_lines):
    assert select_rows(load_lines(report).jobs(), "name") == [("m\xa0d",)]
