"""UncleBench's settings. In order of precedence: the environment, the user's file, the site's file, the defaults."""

import configparser
import os
from pathlib import Path

from corehours.errors import InputError

_CONFIG_FILES = ("/etc/unclebench/ubench.conf", "~/.unclebench/ubench.conf")


def read_settings() -> dict[str, str]:
    """Return the settings by their environment variable's name. Directories are absolute."""
    base_directory = Path(os.environ.get("SCRATCHDIR") or "~").expanduser() / "ubench"
    settings = {
        "UBENCH_PLATFORM_DIR": "/usr/share/unclebench/platform",
        "UBENCH_BENCHMARK_DIR": "/usr/share/unclebench/benchmarks",
        "UBENCH_RUN_DIR_BENCH": str(base_directory / "benchmarks"),
        "UBENCH_RESOURCE_DIR": str(base_directory / "resource"),
        "UBENCH_RESULTS_DIR": str(base_directory / "results"),
    }
    for file_name in _CONFIG_FILES:
        settings |= _read_config_file(Path(file_name).expanduser())
    settings |= {name: value for name, value in os.environ.items() if name.startswith("UBENCH_") and value}
    return {
        name: str(Path(value).expanduser().absolute()) if "_DIR" in name else value for name, value in settings.items()
    }


def get_repository_defaults() -> tuple[str, str | None]:
    """Return the directory of the results repository, and its remote if one is configured."""
    settings = read_settings()
    return settings["UBENCH_RESULTS_DIR"], settings.get("UBENCH_PUBLISH_REPOSITORY")


def _read_config_file(path: Path) -> dict[str, str]:
    """Return the non-empty values of all sections. A missing file has none."""
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read(path, "utf-8-sig")
    except (configparser.Error, UnicodeError) as error:
        raise InputError(f"{path}: {' '.join(str(error).split())}") from error
    return {key.upper(): value for section in parser.values() for key, value in section.items() if value}
