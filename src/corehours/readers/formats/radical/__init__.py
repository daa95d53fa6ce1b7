"""RADICAL-Pilot sessions. Their files are collected in any order, and assembled once the load has read them all."""

import re
from collections.abc import Iterable, Iterator

from corehours.readers import Format, TableBatch
from corehours.readers.context import ReadContext
from corehours.readers.io.files import File
lazy from corehours.readers.formats.radical.collector import SessionCollector

_PROFILE_HEAD = r"(?:#time,.*\n)?[0-9]{1,10}\.[0-9]{1,9},[^,\n]+,(?:[^,\n]*,){3}"
_PROFILE_KEYWORD = ",(?:sync[_ ](?:abs|rel)|advance|MainThread),"
_RECORDS_HEAD = r'\s*\{\s*"(?:pilot|pmgr|session|task|tmgr|umgr|unit)"\s*:\s*[\[{]'
_GENERATED_UID = r'["/](?:(?:pilot|task|unit|[ptu]mgr)\.[0-9]{4,}["/]|r[pe]\.session\.)'
_MEMBER_PATTERN = re.compile(r"\.prof$|(?:^|/)[pt]mgr\.[0-9]+\.json$")


def _is_session_file(head: str) -> bool:
    is_profile = re.match(_PROFILE_HEAD, head) and re.search(_PROFILE_KEYWORD, head)
    return bool(is_profile or re.match(_RECORDS_HEAD, head))


def _has_signature(file: File) -> bool:
    """Other profilers also write `.prof` files, and other JSON documents also have the key `task` or `session`."""
    if file.owner == "radical" and _MEMBER_PATTERN.search(file.name):
        return True
    if re.match(_RECORDS_HEAD, file.head):
        return bool(re.search(_GENERATED_UID, file.head))
    return file.head.startswith("#time,") or bool(re.match(_PROFILE_HEAD, file.head))


def _collect_files(files: Iterable[File], context: ReadContext) -> Iterator[TableBatch]:
    context.get_collector(SessionCollector).add_files(files)
    return iter(())


FORMATS = [
    Format(
        "radical", "radical", _is_session_file, _collect_files, member_pattern=_MEMBER_PATTERN, signature=_has_signature
    )
]
