"""Campaign files: several benchmarks that form one run. The format is compatible with UncleBench's."""

from pathlib import Path
from typing import Any, NamedTuple

from corehours.bench.frontends import loader
from corehours.bench.planning.compilation import BenchmarkEntry
from corehours.bench.planning.options import RunOptions
from corehours.common import config_files
from corehours.common.config_files import build_input_error
from corehours.errors import InputError

# Accepted for compatibility, as is `author`. They have no effect in UncleBench either; the misspelling is its own.
_IGNORED_KEYS = ("results_filter", "colum_headers")
_CAMPAIGN_KEYS = ("name", "platform", "reference", "benchmarks", "author", *_IGNORED_KEYS)
_BENCHMARK_KEYS = ("definition", "order", "parameters", "tags", *_IGNORED_KEYS)


class Campaign(NamedTuple):
    name: str
    options: RunOptions  # the caller's options, with the file's platform as the default
    entries: list[tuple[BenchmarkEntry, list[str]]]  # each with its node spec
    reference: str | None  # the run to compare with


def load_campaign(path: Path, options: RunOptions) -> Campaign:
    """Load the campaign file `path` and the definitions of its benchmarks."""
    document = config_files.require_mapping(config_files.read_yaml(path), "a campaign", _CAMPAIGN_KEYS)
    benchmarks = _parse_benchmarks(document.get("benchmarks"))
    if not benchmarks:
        raise InputError(f"{path}: a campaign requires `benchmarks`")
    campaign_name, platform, reference = (
        config_files.require_text(document.get(key, ""), key).strip() for key in ("name", "platform", "reference")
    )
    options = options | {"platform": options.get("platform") or _resolve_name(path, platform)}
    order = {
        name: config_files.parse_integer(fields.get("order", "0"), "order", 0) for name, fields in benchmarks.items()
    }
    entries = []
    for name in sorted(benchmarks, key=order.__getitem__):
        entries += _load_benchmark(path, str(name), benchmarks[name], options)
    return Campaign(campaign_name or path.stem, options, entries, _resolve_name(path, reference))


def _parse_benchmarks(node: Any) -> dict[str, dict[str, Any]]:
    """Return the fields of each benchmark by name. `node` is a mapping, or a list of definition files."""
    mapping = node
    if isinstance(node, list):
        mapping = {
            Path(file).stem: {"definition": file} for file in config_files.require_text_list(node, "`benchmarks`")
        }
        if len(mapping) < len(node):
            raise build_input_error(node, "two benchmarks have the same name; write each as `NAME: {definition: FILE}`")
    return {
        name: config_files.require_mapping(fields, f"the benchmark {name}", _BENCHMARK_KEYS)
        for name, fields in config_files.require_mapping(mapping, "`benchmarks`").items()
    }


def _resolve_name(campaign_path: Path, name: str) -> str | None:
    """Return the absolute path of `name` if it exists relative to the campaign file, and otherwise `name` itself."""
    if not name:
        return None
    path = campaign_path.parent.absolute() / Path(name).expanduser()
    return str(path if path.exists() else name)


def _load_benchmark(
    campaign_path: Path, name: str, fields: dict[str, Any], options: RunOptions
) -> list[tuple[BenchmarkEntry, list[str]]]:
    """Load one item of `benchmarks`. Without a `definition`, `name` is an installed UncleBench benchmark."""
    parameters = dict(config_files.require_mapping(fields.get("parameters"), "`parameters`"))
    node_spec = config_files.require_text_list(parameters.pop("w", []), "w")
    benchmark_options: RunOptions = {
        "set": {
            key: config_files.require_text_list(node, key)
            for key, node in parameters.items()
            if not isinstance(node, str)
        },
        "custom": {key: node for key, node in parameters.items() if isinstance(node, str)},
        "tags": config_files.require_text_list(fields.get("tags", []), "tags"),
    }
    file = config_files.require_text(fields.get("definition", ""), "definition")
    source = campaign_path.parent / Path(file).expanduser() if file else name
    entries = loader.load_entries([source], options | benchmark_options)
    if len(entries) == 1:
        entries = [entries[0]._replace(name=name)]
    return [(entry, node_spec) for entry in entries]
