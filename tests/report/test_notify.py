import email
import email.policy
import fcntl
import json
import re
import stat

import polars as pl
import pytest

import corehours
from corehours import CorehoursError, CorehoursWarning, InputError, UsageError
from support.samples import select_rows
from support.smtp_server import serve_smtp

HEADER = "JobID|JobName|User|State|Start|End|TotalCPU|NCPUS"
DAY = "2024-01-01T00:00:00|2024-01-02T00:00:00"
# Each job lasts 24 hours. ada loses 99 of 100 cores, bob all 50, cyd all 45 and dee all 10.
JOBS = (
    f"1|ocean|ada|COMPLETED|{DAY}|1-00:00:00|100",
    f"2|genome|bob|FAILED|{DAY}|00:00:01|50",
    f"3|lattice|cyd|FAILED|{DAY}|00:00:01|45",
    f"4|small|dee|FAILED|{DAY}|00:00:01|10",
    f"5|unlucky|dee|NODE_FAIL|{DAY}|00:00:01|500",
)
ADDRESSES = {"domain": "example.org", "sender": "Support <help@example.org>"}


@pytest.fixture
def trace(load_lines):
    return load_lines(HEADER, *JOBS)


@pytest.fixture
def server():
    with serve_smtp() as server:
        yield server


@pytest.fixture
def send_mails(server, tmp_path):
    def send_mails(trace, **options):
        settings = {"smtp_server": server.address, "state_file": tmp_path / "state.json", **ADDRESSES, **options}
        return dict(select_rows(trace.notify(tmp_path / "mails", send=True, **settings), "user mail_status"))

    return send_mails


def list_recipients(server):
    return [address.removesuffix("@example.org") for mail in server.mails for address in mail.recipients]


def parse_mail(content):
    return email.message_from_bytes(content, policy=email.policy.default)


def test_drafts_are_private_and_contain_only_the_users_own_jobs(trace, tmp_path, home, server):
    directory = tmp_path / "mails"
    mails = trace.notify(directory, smtp_server=server.address, **ADDRESSES)
    assert select_rows(mails, "user lost_core_hours mail_status") == [
        ("ada", 2376, "draft"),
        ("bob", 1200, "draft"),
        ("cyd", 1080, "draft"),
    ]
    assert not server.mails and not list(home.iterdir())
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    names = {"ada": "ocean", "bob": "genome", "cyd": "lattice", "dee": "small"}
    for user, file in select_rows(mails, "user mail_file"):
        path = directory / f"{user}.eml"
        assert file == str(path) and stat.S_IMODE(path.stat().st_mode) == 0o600
        content = re.sub(rb"Message-ID: .*", b"", path.read_bytes())
        for other_user, job_name in names.items():
            assert (other_user.encode() in content) == (job_name.encode() in content) == (other_user == user)
    body = parse_mail((directory / "ada.eml").read_bytes()).get_content()
    assert "Between 2024-01-01 and 2024-01-02" in body and "2,376 core hours" in body and "instead of 100" in body


@pytest.mark.slow
def test_only_sending_counts_and_the_interval_and_covered_jobs_prevent_repeats(
    trace, load_lines, send_mails, server, tmp_path
):
    state_path = tmp_path / "state.json"
    trace.notify(tmp_path / "mails", state_file=state_path, **ADDRESSES)
    assert send_mails(trace) == dict.fromkeys(["ada", "bob", "cyd"], "sent")
    assert server.mails[0].content == (tmp_path / "mails/ada.eml").read_bytes()
    assert server.mails[0].sender == "help@example.org"
    assert stat.S_IMODE(state_path.stat().st_mode) == 0o600
    later = load_lines(HEADER, *JOBS, "6|proteome|bob|FAILED|2024-02-01T00:00:00|2024-02-02T00:00:00|00:00:01|60")
    assert set(send_mails(later).values()) == {"already_notified"}
    assert send_mails(later, interval="1ms") == {"bob": "sent"}
    assert b"1,440 core hours" in server.mails[-1].content and b"genome" not in server.mails[-1].content
    assert send_mails(later.filter(user="cyd"), interval="0") == {"cyd": "sent"}
    assert list_recipients(server) == ["ada", "bob", "cyd", "bob", "cyd"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["RCPT", "DATA"])
def test_rejected_mail_is_sent_by_the_next_run(trace, send_mails, server, command):
    server.faults[command, "bob@example.org"] = "451 try later"
    with pytest.warns(CorehoursWarning, match="bob@example.org: 451 try later"):
        assert send_mails(trace) == {"ada": "sent", "bob": "rejected", "cyd": "sent"}
    server.faults.clear()
    send_mails(trace)
    assert list_recipients(server) == ["ada", "cyd", "bob"]


def test_lost_connection_neither_repeats_nor_loses_a_mail(trace, send_mails, server):
    for command in ("RCPT", "DATA"):
        server.faults = {(command, "bob@example.org"): "disconnect"}
        with pytest.raises(CorehoursError, match="SMTP server 127"):
            send_mails(trace)
    with pytest.warns(CorehoursWarning, match="interrupted while it sent <.*> to 'bob'"):
        assert send_mails(trace) == {"ada": "already_notified", "bob": "unconfirmed", "cyd": "sent"}
    assert list_recipients(server) == ["ada", "bob", "cyd"]


@pytest.mark.slow
def test_login_requires_a_verified_certificate(trace, send_mails, server, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="COREHOURS_SMTP_PASSWORD"):
        send_mails(trace, smtp_user="desk")
    monkeypatch.setenv("COREHOURS_SMTP_PASSWORD", "secret")
    with pytest.raises(UsageError, match="requires STARTTLS"):
        send_mails(trace, smtp_user="desk", starttls=False)
    with pytest.raises(CorehoursError, match="STARTTLS extension not supported"):
        send_mails(trace, smtp_user="desk")
    with serve_smtp(tmp_path / "certificate") as tls_server:
        with pytest.raises(CorehoursError, match="certificate verify failed"):
            send_mails(trace, smtp_user="desk", smtp_server=tls_server.address)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
        send_mails(trace, smtp_user="desk", smtp_server=tls_server.address)
    assert not server.logins and not server.mails
    assert tls_server.logins == [["desk", "secret"]]
    assert [mail.is_encrypted for mail in tls_server.mails] == [True] * 3


@pytest.mark.slow
def test_names_cannot_add_headers_recipients_or_paths(send_mails, server, tmp_path, write_file):
    users = ["ada", "../up", "a@b.example", "a,b", "a%b.example", "eve\n", "Eve", "eve", "longna+", "1001"]
    name = "=?utf-8?q?x=0D=0ABcc:_m@b.example?=\r\nBcc: m@b.example\r\n.\r\n{{ 7 * 7 }} é"
    jobs = pl.DataFrame({"job_id": map(str, range(len(users))), "user": users}).with_columns(
        name=pl.lit(name), state=pl.lit("failed"), cores=100, duration=86_400
    )
    template = write_file("Subject: {{ losses[0].name }}", "", "{{ losses[0].name }}")
    with pytest.warns(CorehoursWarning, match="no valid address for"):
        statuses = send_mails(corehours.load(jobs), template=template)
    assert {user for user in statuses if statuses[user] == "sent"} == set(list_recipients(server))
    assert set(list_recipients(server)) == {"ada", "Eve", "eve"}
    paths = list(tmp_path.rglob("*.eml"))
    assert len(paths) == len(statuses) and {path.parent for path in paths} == {tmp_path / "mails"}
    for path in paths:
        assert b"\nBcc" not in path.read_bytes().replace(b"=\r\n", b"")
        assert parse_mail(path.read_bytes()).get_content().strip().endswith("{{ 7 * 7 }} é")


@pytest.mark.slow
def test_command_takes_settings_and_addresses_from_the_site_file(run_cli, write_file, server, tmp_path):
    write_file("user,email", "ada,lovelace@example.org", "bob,bob@example.org; m@b.example", name="users.csv")
    write_file(run_cli("notify", "--print-template").stdout.replace("Hello", "Dear"), name="mail.txt")
    site = write_file(
        "attributes: [users.csv]",
        f"notify: {{sender: help@example.org, smtp_server: '{server.address}', threshold: 200, template: mail.txt}}",
    )
    arguments = ["notify", write_file(HEADER, *JOBS), "--site", site, "--output-directory", tmp_path / "mails"]
    result = run_cli(*arguments, "--send", "--output", "json")
    assert result.exit_status == 1 and "no valid address for 3 users" in result.stderr
    assert list_recipients(server) == ["lovelace"] and b"Dear ada" in server.mails[0].content
    rows = run_cli(*arguments, "--domain", "example.org", "--threshold", "1000", "--output", "json").rows
    assert [row["mail_status"] for row in rows] == ["already_notified", "no_address", "draft"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Subject: a", "", "{% if %}"], "line 3: Expected an expression"),
        (["Subject: a", "", "", "{{ usr }}"], "line 4: 'usr' is undefined"),
        pytest.param(["Subject: a", "", "{{ user.__class__.__mro__ }}"], "line 3: .*unsafe", marks=pytest.mark.slow),
        pytest.param(["Subject: a", "", "{% include 'x' %}"], "line 3: no loader", marks=pytest.mark.slow),
        pytest.param(["Subject: a", "Bcc: m@b.example", "", "b"], "line 1: expected a line", marks=pytest.mark.slow),
    ],
)
def test_template_mistake_names_its_line_and_writes_nothing(trace, write_file, tmp_path, lines, expected):
    with pytest.raises(InputError, match=f"mail.txt, {expected}"):
        trace.notify(tmp_path / "mails", template=write_file(*lines, name="mail.txt"), **ADDRESSES)
    assert not (tmp_path / "mails").exists()


def test_invalid_settings_are_rejected(trace, tmp_path, write_file):
    for options, expected in [
        ({"send": True, **ADDRESSES}, "requires `smtp_server=`"),
        ({"sender": "a@example.org, b@example.org"}, "one address"),
        ({"interval": "30"}, "with a unit"),
        ({"threshold": -1}, "0 or more"),
    ]:
        with pytest.raises(UsageError, match=expected):
            trace.notify(tmp_path, **options)
    with pytest.raises(InputError, match=r"line 2: domain must be"):
        corehours.load(write_file(HEADER, *JOBS), site=write_file("notify:", "  domain: a b"))


def test_unusable_state_file_stops_sending(trace, send_mails, server, tmp_path):
    for content, expected in [("{", "not a valid"), (json.dumps({"format": "corehours-notify", "version": 2}), "2")]:
        (tmp_path / "state.json").write_text(content)
        with pytest.raises(InputError, match=f"state.json: .*{expected}"):
            send_mails(trace)
    with (tmp_path / ".state.json.lock").open() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        with pytest.raises(UsageError, match="another run"):
            send_mails(trace)
    assert not server.mails
