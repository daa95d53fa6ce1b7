import sys

import pytest


@pytest.fixture
def path(tmp_path):
    """The path of a measurement file."""
    if sys.platform != "linux":
        pytest.skip("`corehours measure` requires Linux's /proc")
    return tmp_path / "m"
