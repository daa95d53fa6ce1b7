"""Write a mail for each user above a threshold, and send it on request.

`waste` never puts the jobs of two users into one row, and a template receives only the rows of one user.
"""

import os
import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.message import EmailMessage
from pathlib import Path
from typing import Any

import polars as pl

from corehours.analysis.accounting.waste import stream_waste
from corehours.analysis.result_types import cast_to_schema
from corehours.common.directories import get_user_directory
from corehours.errors import UsageError, format_count, log_note, require_known, warn
from corehours.model.expressions import round_total, sum_or_null
from corehours.model.partitions import fold_frames, map_partitions
from corehours.model.schema import TIMESTAMP
from corehours.model.selection import Selection
from corehours.model.site import Site
from corehours.report.file_names import choose_file_stems
from corehours.report.mail.messages import MailTemplate
from corehours.report.mail.state import MailState, SentMail, lock_state, write_private_file
from corehours.site.mail_settings import ADDRESS_PATTERN, parse_mail_arguments
lazy from corehours.report.mail import delivery

_DEFAULT_ADDRESS_ATTRIBUTE = "email"
# The user can do nothing about these.
_MACHINE_CAUSES = ("node_fail", "suspect_node")
_MAX_LOSSES = 20
_AMOUNTS = ("lost_core_hours", "lost_gpu_hours", "lost_cost", "lost_energy_kwh")


@dataclass(frozen=True, kw_only=True)
class _Settings:
    """`Trace.notify` documents these, and `site.mail_settings` parses them."""

    threshold: float = 1000
    gpu_threshold: float | None = None
    interval: float = timedelta(days=30).total_seconds()
    template: Path | None = None
    state_file: Path | None = None
    sender: tuple[str, str] | None = None
    domain: str | None = None
    address_attribute: str | None = None
    smtp_server: tuple[str, int] | None = None
    smtp_user: str | None = None
    starttls: bool | None = None


@dataclass
class _Mail:
    user: str
    recipient: str | None
    jobs_until: datetime | None
    status: str
    path: Path | None = None
    message: EmailMessage | None = None


def notify_users(
    selection: Selection,
    output_directory: str | os.PathLike[str],
    arguments: Mapping[str, Any],
    *,
    send: bool,
    threads_per_core: int | None,
) -> pl.DataFrame:
    """Return the result of `Trace.notify`. `arguments` override the settings of the site file."""
    settings = _Settings(**{**selection.tables.site.mail_settings, **parse_mail_arguments(arguments)})
    directory = Path(output_directory).expanduser()
    if os.fspath(output_directory) in ("", "-") or (directory.exists() and not directory.is_dir()):
        raise UsageError(f"`output_directory=` must be a directory, and {os.fspath(output_directory)!r} is not one")
    if send and not (settings.smtp_server and settings.sender):
        raise UsageError("`send=` requires `smtp_server=` and `sender=`, as options or under notify in the site file")
    template = MailTemplate(settings.template)
    state_path = (settings.state_file or get_user_directory("state") / "notified.json").resolve()
    with lock_state(state_path) if send else nullcontext():
        state = MailState(state_path)
        # Nobody hears about the same jobs twice. Those who must still wait are listed with all their losses.
        cutoff = datetime.now(UTC) - timedelta(seconds=settings.interval)
        recent_mails = {user: mail for user, mail in state.users.items() if mail.time > cutoff}
        covered_times = {user: mail.jobs_until for user, mail in state.users.items() if user not in recent_mails}
        users = _compute_losses(selection, settings, covered_times if settings.interval else {}, threads_per_core)
        mails = _build_mails(users, selection.tables.site, settings, template, recent_mails, directory)
        _write_mails(mails, directory)
        _warn_about_unsent_mails(mails, state)
        if send:
            _send_mails([mail for mail in mails if mail.status == "draft"], settings, state)
    outcomes = {
        "recipient": [mail.recipient for mail in mails],
        "mail_status": [mail.status for mail in mails],
        "notified_time": [state.users[mail.user].time if mail.user in state.users else None for mail in mails],
        "mail_file": [mail.path and str(mail.path) for mail in mails],
    }
    return cast_to_schema(users.select("user", "lost_core_hours", "lost_gpu_hours").hstack(pl.DataFrame(outcomes)))


def _compute_losses(
    selection: Selection,
    settings: _Settings,
    covered_times: Mapping[str, datetime | None],
    threads_per_core: int | None,
) -> pl.DataFrame:
    """Return a row for each user above a threshold, the largest loss first, with the variables of the template.

    A user's jobs that ended by that user's value of `covered_times` are evidence for the advice, but lose nothing.
    """
    is_new = pl.lit(True)
    if covered_times:
        covered_time = pl.col("user").replace_strict(covered_times, default=None, return_dtype=TIMESTAMP)
        is_new = (pl.col("end_time") > covered_time).fill_null(True)
    waste = stream_waste(selection, threads_per_core=threads_per_core, assessed=is_new)
    totals = fold_frames(map(_total_by_user, waste), _merge_user_totals).with_columns(round_total(pl.col(_AMOUNTS)))
    if totals["user"].has_nulls():
        warn("some jobs with losses have no user, so no mail covers them")
    totals = totals.drop_nulls("user").sort(-pl.col("lost_core_hours"), "user")
    gpu_threshold = pl.lit(settings.gpu_threshold, pl.Float64)
    users = totals.filter((pl.col("lost_core_hours") > settings.threshold) | (pl.col("lost_gpu_hours") > gpu_threshold))
    if users.is_empty():
        largest_loss = totals.select(pl.max("lost_core_hours").fill_null(0)).item()
        log_note(
            f"no user is above `threshold={settings.threshold:g}`; the largest loss that no mail has covered is "
            f"{largest_loss:,.1f} core hours"
        )
    return users.join(_compute_job_periods(selection, is_new), "user", "left", maintain_order="left")


def _total_by_user(waste: pl.DataFrame) -> pl.DataFrame:
    losses = waste.filter(~pl.col("cause").is_in(_MACHINE_CAUSES), pl.col("lost_core_hours") > 0)
    amounts = (sum_or_null(pl.col(name)) for name in _AMOUNTS)
    return losses.group_by("user").agg(*amounts, losses=pl.struct(pl.exclude("user")).head(_MAX_LOSSES))


def _merge_user_totals(totals: pl.DataFrame) -> pl.DataFrame:
    amounts = (sum_or_null(pl.col(name)) for name in _AMOUNTS)
    return totals.group_by("user").agg(*amounts, pl.col("losses").explode().head(_MAX_LOSSES))


def _compute_job_periods(selection: Selection, is_new: pl.Expr) -> pl.DataFrame:
    """Return the dates `since` and `until` of each user's jobs that satisfy `is_new`, and the time `jobs_until`."""
    clock = selection.tables.clock
    bounds = fold_frames(map_partitions(selection, _find_job_bounds, is_new), _merge_job_bounds)
    periods = bounds.select(
        "user",
        since=clock.to_timestamp_column(pl.col("start").clip(lower_bound=selection.window_start)),
        until=clock.to_timestamp_column(pl.col("end").clip(upper_bound=selection.until)),
        jobs_until="jobs_until",
    )
    dates = pl.col("since", "until").dt.convert_time_zone(selection.tables.timezone).dt.date()
    return periods.with_columns(pl.when(not clock.is_relative).then(dates))


def _find_job_bounds(partition: Selection, is_new: pl.Expr) -> pl.DataFrame:
    jobs_until = pl.when(pl.col("end") <= partition.until).then("end_time")
    jobs = partition.jobs.filter(is_new).select("user", "start", "end", jobs_until=jobs_until)
    return _merge_job_bounds(partition.filter_to_window(jobs.collect()))


def _merge_job_bounds(jobs: pl.DataFrame) -> pl.DataFrame:
    return jobs.group_by("user").agg(pl.min("start"), pl.max("end", "jobs_until"))


def _find_recipients(users: pl.DataFrame, site: Site, settings: _Settings) -> list[str | None]:
    """Return each user's address: that of the site's attribute, or else the user's name at the domain."""
    attribute_name = settings.address_attribute or _DEFAULT_ADDRESS_ATTRIBUTE
    # An attribute of accounts would send a user's mail to somebody else.
    user_attributes = {name: attribute for name, attribute in site.attributes.items() if attribute.key == "user"}
    if settings.address_attribute:
        require_known("attribute of users", [attribute_name], user_attributes)
    user = pl.col("user")
    # A number is a user id that the scheduler could not resolve.
    address: pl.Expr = pl.when(~user.str.contains("^[0-9]+$")).then(user + "@" + pl.lit(settings.domain, pl.String))
    if attribute := user_attributes.get(attribute_name):
        now = pl.repeat(datetime.now(UTC), pl.len(), dtype=TIMESTAMP)
        address = pl.coalesce(attribute.look_up_value(now), address)
    # A truncated name ends in `+`, and may stand for several users.
    addresses = users.select(pl.when(~user.str.ends_with("+")).then(address)).to_series()
    return [text if text and re.fullmatch(ADDRESS_PATTERN, text) else None for text in addresses]


def _build_mails(
    users: pl.DataFrame,
    site: Site,
    settings: _Settings,
    template: MailTemplate,
    recent_mails: Mapping[str, SentMail],
    directory: Path,
) -> list[_Mail]:
    """Render all mails before any is written, so that a mistake in `template` has no effect."""
    recipients = _find_recipients(users, site, settings)
    stems = choose_file_stems(users["user"].to_list(), "")
    constants = {"currency": site.currency, "sender_name": settings.sender and settings.sender[0]}
    mails = []
    for variables, recipient, stem in zip(users.rows(named=True), recipients, stems, strict=True):
        mail = _Mail(variables["user"], recipient, variables.pop("jobs_until"), "draft" if recipient else "no_address")
        if recent_mail := recent_mails.get(mail.user):
            mail.status = "already_notified" if recent_mail.is_confirmed else "unconfirmed"
        else:
            mail.path = directory / f"{stem}.eml"
            mail.message = template.build_message(variables | constants, settings.sender, recipient)
        mails.append(mail)
    return mails


def _write_mails(mails: list[_Mail], directory: Path) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for mail in mails:
        if mail.path and mail.message:
            mail.path.unlink(missing_ok=True)  # A replacement would inherit the permissions.
            write_private_file(mail.path, mail.message.as_bytes())
    if older_paths := sorted(set(directory.glob("*.eml")) - {mail.path for mail in mails}):
        log_note(f"{directory} also has {format_count(len(older_paths), 'older mail')}, such as {older_paths[0].name}")


def _warn_about_unsent_mails(mails: list[_Mail], state: MailState) -> None:
    if users := [mail.user for mail in mails if mail.status == "no_address"]:
        warn(
            f"no valid address for {format_count(len(users), 'user')}, such as {users[0]!r}; "
            "give users the attribute email in the site file, or specify `domain=`"
        )
    for user in (mail.user for mail in mails if mail.status == "unconfirmed"):
        warn(
            f"a run was interrupted while it sent {state.users[user].message_id} to {user!r}; if the server's log "
            "lacks that mail, send it again with `user=` and `interval=0`"
        )


def _send_mails(mails: list[_Mail], settings: _Settings, state: MailState) -> None:
    assert settings.smtp_server and settings.sender
    if not mails:
        return
    with delivery.open_connection(settings.smtp_server, settings.smtp_user, settings.starttls) as smtp:
        for mail in mails:
            assert mail.message and mail.recipient
            record = SentMail(
                datetime.now(UTC), mail.recipient, str(mail.message["Message-ID"]), mail.jobs_until, is_confirmed=True
            )
            is_sent = delivery.send_mail(smtp, state, mail.user, record, settings.sender[1], mail.message.as_bytes())
            mail.status = "sent" if is_sent else "rejected"
