from support.samples import CORPUS, select_rows


def test_report_followed_by_a_pbs_epilogue_is_not_detected_as_qstat(load_lines):
    report = (CORPUS / "gnutime" / "appended.txt").read_text()
    assert select_rows(load_lines(report, "   Job Id:   7.srv").jobs(), "scheduler")[0] == ("gnutime",)
