"""Platform files: a site's scheduler settings. They are separate from definitions, so that those are portable."""

import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from corehours.bench.planning import quantities
from corehours.bench.planning.options import PathOrName, SiteOptions
from corehours.common import config_files, directories
from corehours.common.config_files import build_input_error
from corehours.errors import UsageError, format_unknown_name
from corehours.jobspec import Platform

# These values go into job script directives. Schedulers differ in quoting, so no value may require it.
_DIRECTIVE_KEYS = ("scheduler", "partition", "account", "qos", "reservation", "parallel_environment")


def resolve_platform(site: SiteOptions, list_foreign_names: Callable[[], Collection[str]]) -> Platform:
    """Load the platform that `site` selects, with the partition and account of `site` applied on top.

    `list_foreign_names` returns the lowercase names of the platforms that front ends define. It is called only if no
    platform file matches.
    """
    source = site.get("platform") or os.environ.get("COREHOURS_PLATFORM")
    platform = _find_platform(source, list_foreign_names) if source else Platform()
    for key, value in (("partition", site.get("partition")), ("account", site.get("account"))):
        if value:
            platform = replace(platform, **{key: _parse_setting(key, config_files.attach_location(value, f"`{key}=`"))})
    return platform


def _find_platform(source: PathOrName, list_foreign_names: Callable[[], Collection[str]]) -> Platform:
    if (path := Path(source).expanduser()).is_file():
        return _read_platform(path)
    name = str(source)
    config_directories = (Path("/etc/corehours"), directories.get_user_directory("config"))
    files = {file.stem: file for directory in config_directories for file in directory.glob("platforms/*.yaml")}
    if name in files:
        return _read_platform(files[name])
    foreign_names = list_foreign_names()
    if name.lower() not in foreign_names:
        raise UsageError(format_unknown_name("platform or file", name, [*files, *foreign_names]))
    # A foreign platform has only a name here: its settings are parameters of the definition.
    return Platform(name.lower())


def _read_platform(path: Path) -> Platform:
    nodes = config_files.require_mapping(config_files.read_yaml(path), "a platform", Platform.__struct_fields__)
    settings = {str(key): _parse_setting(key, node) for key, node in nodes.items() if node}
    return Platform(**{"name": path.stem, **settings})


def _parse_setting(key: str, node: Any) -> Any:
    if key in ("max_jobs", "max_array"):
        return config_files.parse_integer(node, key)
    if key in ("max_time", "accounting_delay"):
        return quantities.parse_duration(node, key)
    if key == "modules":
        return [*text.split() for text in config_files.require_text_list(node, key)]
    if key == "options":
        options = [text.strip() for text in config_files.require_text_list(node, key)]
        if not all(re.fullmatch(r"-[^\r\n]+", option) for option in options):
            raise build_input_error(
                node, "each item of `options` must be one line that starts with -, such as --constraint=avx"
            )
        return options
    text = str(config_files.require_text(node, key))
    if key in _DIRECTIVE_KEYS and not re.fullmatch(r"\w[\w.,:@*+/-]*", text):
        raise build_input_error(node, f"{text!r} is not a valid {key.replace('_', ' ')} name")
    return text
