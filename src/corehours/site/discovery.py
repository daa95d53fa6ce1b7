"""Find the site file that applies to a call."""

import os
from pathlib import Path

from corehours.common import directories

type SiteSpec = str | os.PathLike[str]

FILE_NAME = "site.yaml"
SITE_VARIABLE = "COREHOURS_SITE"
NO_SITE = "none"


def find_site_file(site: SiteSpec | None) -> Path | None:
    """Return `site`, else $COREHOURS_SITE, else the first site file in a configuration directory, else None."""
    if requested := site or os.environ.get(SITE_VARIABLE):
        if requested == NO_SITE:
            return None
        path = Path(requested).expanduser()
        return path / FILE_NAME if path.is_dir() else path
    candidates = (directory / FILE_NAME for directory in directories.list_config_directories())
    # A dangling link is reported when it is read. To skip it would silently select another site.
    return next((path for path in candidates if os.path.lexists(path)), None)
