"""The state file, which records the last mail that each user was sent."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from corehours.common.atomic_write import replace_atomically
from corehours.errors import InputError, UsageError

FORMAT_VERSION = 1

type _Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]


class SentMail(msgspec.Struct, frozen=True):
    time: _Timestamp
    recipient: str
    message_id: str
    jobs_until: _Timestamp | None  # the latest end of the jobs that the mail covered
    is_confirmed: bool  # false from the start of the transfer until the server has accepted it


class _Header(msgspec.Struct):
    format: Literal["corehours-notify"]
    version: int


class _Document(_Header):
    users: dict[str, SentMail]


class MailState:
    def __init__(self, path: Path) -> None:
        """Read `path`, which need not exist."""
        self.path = path
        self.users: dict[str, SentMail] = {}
        if not path.exists():
            return
        content = path.read_bytes()
        try:
            if (version := msgspec.json.decode(content, type=_Header).version) > FORMAT_VERSION:
                raise InputError(
                    f"{path}: the file has format version {version}, but the newest known is {FORMAT_VERSION}; "
                    "upgrade corehours"
                )
            self.users = msgspec.json.decode(content, type=_Document).users
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(f"{path}: not a valid state file of notify ({error}); repair it or name another") from None

    def record_mail(self, user: str, mail: SentMail | None) -> None:
        """Make `mail` the last one of `user`, or remove the entry if it is None, and flush the file to disk."""
        if mail:
            self.users[user] = mail
        else:
            self.users.pop(user, None)
        document = _Document("corehours-notify", FORMAT_VERSION, self.users)
        write_private_file(self.path, msgspec.json.format(msgspec.json.encode(document)) + b"\n", is_durable=True)


@contextmanager
def lock_state(path: Path) -> Iterator[None]:
    """Exclude other runs that send with the state file `path`. The file itself is replaced, so another is locked."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("a") as lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"{path}: another run of notify is sending with this state file") from None
        yield


def write_private_file(path: Path, content: bytes, *, is_durable: bool = False) -> None:
    """Write `path` atomically. Only its owner can read a new file. `is_durable` waits until it is on disk."""
    with replace_atomically(path) as staging_path, staging_path.open("wb") as stream:
        staging_path.chmod(0o600)
        stream.write(content)
        if is_durable:
            stream.flush()
            os.fsync(stream.fileno())
