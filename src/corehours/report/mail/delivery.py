"""Send mails through SMTP, and record each so that no later run repeats it or omits it."""

import ipaddress
import os
import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from msgspec.structs import replace

from corehours.errors import CorehoursError, UsageError, warn
from corehours.report.mail.state import MailState, SentMail

PASSWORD_VARIABLE = "COREHOURS_SMTP_PASSWORD"
_TIMEOUT_SECONDS = 120


@contextmanager
def open_connection(server: tuple[str, int], user: str | None, starttls: bool | None) -> Iterator[smtplib.SMTP]:
    """Connect to `server` and log in as `user`. By default, only a loopback address without a login lacks STARTTLS."""
    password = os.environ.get(PASSWORD_VARIABLE, "")
    if user and (starttls is False or not password or not (user + password).isascii()):
        raise UsageError(f"`smtp_user=` requires STARTTLS, and an ASCII name and password, in ${PASSWORD_VARIABLE}")
    try:
        with closing(smtplib.SMTP(*server, local_hostname=socket.gethostname(), timeout=_TIMEOUT_SECONDS)) as smtp:
            assert smtp.sock
            if starttls is None:
                starttls = bool(user) or not ipaddress.ip_address(smtp.sock.getpeername()[0]).is_loopback
            if starttls:
                smtp.starttls(context=ssl.create_default_context())
            smtp.ehlo_or_helo_if_needed()
            if user:
                smtp.login(user, password)
            yield smtp
            with suppress(OSError):
                smtp.quit()
    except OSError as error:  # This includes the errors of smtplib and ssl.
        if error.filename:
            raise
        cause = str(error)
        if isinstance(error, smtplib.SMTPResponseException):
            cause = _format_reply(error.smtp_code, error.smtp_error)
        raise CorehoursError(
            f"SMTP server {server[0]}:{server[1]}: {cause.rstrip('.')}; another run sends only the remaining mails"
        ) from error


def send_mail(smtp: smtplib.SMTP, state: MailState, user: str, mail: SentMail, sender: str, content: bytes) -> bool:
    """Send `content`, and record it as `mail` of `user`. Return False if the server rejects it.

    SMTP cannot show whether a mail arrived if the reply to its content is lost. Its record then stays unconfirmed.
    """
    reply: bytes | str
    code, reply = smtp.mail(sender)
    if code != 250:
        raise smtplib.SMTPResponseException(code, reply)
    code, reply = smtp.rcpt(mail.recipient)
    if code in (250, 251):
        previous_mail = state.users.get(user)
        state.record_mail(user, replace(mail, is_confirmed=False))
        try:
            code, reply = smtp.data(content)
        except smtplib.SMTPDataError as error:
            code, reply = error.smtp_code, error.smtp_error
        state.record_mail(user, mail if code == 250 else previous_mail)
        if code == 250:
            return True
    warn(f"the server rejected the mail to {mail.recipient}: {_format_reply(code, reply)}")
    smtp.rset()
    return False


def _format_reply(code: int, reply: bytes | str) -> str:
    return f"{code} {reply.decode(errors='replace') if isinstance(reply, bytes) else reply}"
