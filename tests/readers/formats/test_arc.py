import corehours
from support.samples import select_rows

USAGE_RECORD = """<u:UsageRecord xmlns:u="urn:x"><u:LocalJobId>7</u:LocalJobId><u:Status>completed</u:Status>
<u:WallDuration>P1DT1M</u:WallDuration><u:CpuDuration u:usageType="user">PT4S</u:CpuDuration>
<u:CpuDuration u:usageType="system">PT1.5S</u:CpuDuration><u:Processors>4</u:Processors>
<u:Memory u:type="Physical" u:metric="max" u:storageUnit="KB">2</u:Memory></u:UsageRecord>"""


def test_usage_record_durations_and_memory(load_lines):
    assert select_rows(load_lines(USAGE_RECORD).jobs(), "job_id state duration used_cpu_time max_used_memory") == [
        ("7", "completed", 86_460, 5.5, 2048)
    ]


def test_usage_record_extensions_written_by_arc(load_lines):
    elements = """<u:LocalUserId>ada:physics</u:LocalUserId><u:GroupAttribute u:type="ProjectName">p</u:GroupAttribute>
    <u:GroupAttribute u:type="vo-role">r</u:GroupAttribute><u:RecordIdentity u:recordId="ur-ce-7"/>
    <u:TimeInstant u:type="Ctime">2024-01-01T00:00:00Z</u:TimeInstant><u:StartTime>2024-01-01T00:01:40Z</u:StartTime>
    <FileTransfers><FileUpload><StartTime>2024-01-02T00:03:00Z</StartTime></FileUpload></FileTransfers>"""
    jobs = load_lines(USAGE_RECORD.replace("</u:UsageRecord>", f"{elements}</u:UsageRecord>")).jobs()
    assert select_rows(jobs, "user group account wait") == [("ada", "physics", "p", 100)]


def test_diag_cpu_time_units_and_signal(write_file):
    expected = {
        ("usertime=180000", "kerneltime=500", "exitcode=0"): (180.5, 0, None),
        ("usertime=180", "kerneltime=1", "exitcode=0"): (181, 0, None),
        ("usertime=180000", "kerneltime=500", "UserTime=181s", "exitcode=0"): (181, 0, None),
        ("UserTime=9000s", "KernelTime=1s", "exitcode=139"): (9001, 139, None),
        ("Command terminated by signal 11", "exitcode=139"): (None, None, 11),
    }
    paths = [write_file("nodename=n1", "Processors=2", "walltime=100", *lines) for lines in expected]
    assert select_rows(corehours.load(*paths).jobs(), "used_cpu_time exit_code signal") == list(expected.values())
