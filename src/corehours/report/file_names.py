"""Derive a file name from each owner's name, which is any text."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_MAX_STEM_LENGTH = 50  # In characters, of up to 4 bytes each. File systems allow 255 bytes.
_WINDOWS_DEVICE_PATTERN = r"(?i)^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)"


def choose_file_stems(owners: Sequence[str | None], null_name: str) -> list[str]:
    """Return a portable file name, without an extension, for each of the distinct `owners`.

    None is named `null_name`. Stems that would be equal, also on a file system that ignores case, get a hash of
    the owner after a `~`, which no other stem contains.
    """
    stems = [_sanitize_name(null_name if owner is None else owner) for owner in owners]
    stem_counts = Counter(map(_fold_case, stems))
    return [
        stem
        if stem_counts[_fold_case(stem)] == 1
        else f"{stem}~{hashlib.sha256(ascii(owner).encode()).hexdigest():.12}"
        for owner, stem in zip(owners, stems, strict=True)
    ]


def _sanitize_name(name: str) -> str:
    stem = re.sub(r"[^\w.]+|\.{2,}", "-", unicodedata.normalize("NFKC", name)).strip("-.")
    return re.sub(_WINDOWS_DEVICE_PATTERN, r"\1_", stem[:_MAX_STEM_LENGTH]) or "unnamed"


def _fold_case(stem: str) -> str:
    return unicodedata.normalize("NFKD", stem.upper().casefold())
