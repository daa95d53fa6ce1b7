"""Create or replace a path atomically: a failure or a kill leaves the previous content intact."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import tempfile

STAGING_PREFIX = ".corehours-"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path on the file system of `path`, and rename it to `path` if the block succeeds.

    The block creates a file or a directory at the staging path. It inherits the permissions of an existing `path`.
    As with `rename`, a directory replaces only an empty directory. A kill may leave a directory beside `path` whose
    name starts with STAGING_PREFIX.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=STAGING_PREFIX) as staging_directory:
        staging_path = Path(staging_directory, "staged")
        yield staging_path
        if path.exists():
            staging_path.chmod(path.stat().st_mode)
        staging_path.replace(path)
