import re
import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from corehours.report.file_names import choose_file_stems


@pytest.mark.parametrize(
    ("owner", "expected_stem"),
    [
        ("Earth sciences", "Earth-sciences"),
        ("ada.lovelace", "ada.lovelace"),
        ("Géosciences", "Géosciences"),
        ("../x", "x"),
        ("a/b", "a-b"),
        ("-rf", "rf"),
        ("..", "unnamed"),
        ("NUL", "NUL_"),
        (None, "no-account"),
    ],
)
def test_stem_is_readable(owner, expected_stem):
    assert choose_file_stems([owner], "no account") == [expected_stem]


@given(st.lists(st.none() | st.text("aAé/.-~ \0ß\u017fS", max_size=3), unique=True))
@example([None, "no account", "None", "a/b", "a-b", "A-B", "é", "e\u0301", "𠀀" * 300, "𠀀" * 301])
def test_stems_are_distinct_and_portable(owners):
    stems = choose_file_stems(owners, "no account")
    assert len({unicodedata.normalize("NFD", stem).casefold() for stem in stems}) == len(owners)
    for stem in stems:
        assert re.fullmatch(r"\w[\w.~-]*", stem)
        assert len(f"{stem}.html".encode()) <= 255
