"""Render a template into a message. Users' text can reach the subject and the body, but no other header."""

import email.policy
import traceback
from collections.abc import Mapping
from datetime import UTC, datetime
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import format_datetime
from importlib.resources import files
from pathlib import Path
from typing import Any
from uuid import uuid4

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from corehours.common import config_files
from corehours.common.escaping import escape_control_characters
from corehours.common.units import format_number
from corehours.errors import InputError

_MAX_TEXT_LENGTH = 400
_MAX_LINE_LENGTH = 998  # SMTP's limit
_TEMPLATE_FILE = "<template>"  # Jinja's file name in the traceback of a template that it compiled from a string


def get_mail_template() -> str:
    """Return the default template of `Trace.notify`, as a start for your own."""
    return (files("corehours.report") / "templates" / "notify.txt").read_text(encoding="utf-8")


class MailTemplate:
    def __init__(self, path: Path | None) -> None:
        """Compile the template at `path`, or the default one."""
        self._name = str(path or "the default template")
        environment = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters["number"] = format_number
        try:
            self._template = environment.from_string(config_files.read_text(path) if path else get_mail_template())
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{self._name}, line {error.lineno}: {error.message}") from None

    def build_message(
        self, variables: Mapping[str, Any], sender: tuple[str, str] | None, recipient: str | None
    ) -> EmailMessage:
        """Render `variables`. `sender` is a display name and an address. A draft may lack it and `recipient`."""
        subject, body = self._render_parts(variables)
        message = EmailMessage(email.policy.SMTP)
        if sender:
            message["From"] = Address(sender[0], addr_spec=sender[1])
            message["Message-ID"] = f"<{uuid4().hex}@{sender[1].partition('@')[2]}>"
        if recipient:
            message["To"] = Address(addr_spec=recipient)
        # The header's parser would decode an encoded word, which can contain a line break.
        message["Subject"] = subject.replace("=?", "= ?")
        message["Date"] = format_datetime(datetime.now(UTC))
        message["Auto-Submitted"] = "auto-generated"
        is_plain = body.isascii() and max(map(len, body.split("\n"))) <= _MAX_LINE_LENGTH
        message.set_content(body, cte="7bit" if is_plain else "quoted-printable")
        return message

    def _render_parts(self, variables: Mapping[str, Any]) -> tuple[str, str]:
        try:
            text = self._template.render(_escape_texts(variables))
        except Exception as error:  # An expression in a template can raise any exception.
            frames = traceback.extract_tb(error.__traceback__)
            line = next((frame.lineno for frame in reversed(frames) if frame.filename == _TEMPLATE_FILE), 1)
            raise InputError(f"{self._name}, line {line}: {error}") from None
        first_line, second_line, body, *_ = [*text.lstrip().split("\n", 2), "", ""]
        name, _, subject = first_line.partition(":")
        if name.lower() != "subject" or not subject.strip() or second_line.strip() or not body.strip():
            raise InputError(f"{self._name}, line 1: expected a line 'Subject: TEXT', an empty line, and the body")
        return " ".join(subject.split()), body


def _escape_texts(value: Any) -> Any:
    """Return `value` with each text, also in lists and dicts, on one line and of a bounded length."""
    if isinstance(value, str):
        return escape_control_characters(value[:_MAX_TEXT_LENGTH])
    if isinstance(value, Mapping):
        return {key: _escape_texts(item) for key, item in value.items()}
    return list(map(_escape_texts, value)) if isinstance(value, list) else value
