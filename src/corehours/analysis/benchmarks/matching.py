"""Match the rows of a reference with those of a later run that measure the same case."""

import json
from collections.abc import Mapping, Sequence

import polars as pl

from corehours.errors import UsageError, format_count, log_note, require_known, warn

# Columns that `context` may name in addition to parameters.
_ENVIRONMENT_COLUMNS = ("kernel_version", "loaded_modules", "cpu_model", "node_list", "definition_hash")
IS_LATER, IS_LAST_REFERENCE = pl.col("is_later"), pl.col("is_last_reference")


def remove_shared_runs(
    reference: pl.DataFrame, later: Mapping[str, pl.DataFrame]
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    """Keep each run on one side only, since a directory of runs often contains the run that it is compared with.

    A side that would become empty keeps its runs, with a warning.
    """

    def subtract_runs(results: pl.DataFrame, other_results: pl.DataFrame) -> pl.DataFrame:
        remaining = results.join(other_results, "run", "anti", maintain_order="left")
        return results if remaining.is_empty() else remaining

    reference = subtract_runs(reference, pl.concat(later.values()))
    later_results = {label: subtract_runs(results, reference) for label, results in later.items()}
    for label, results in later_results.items():
        if not results.join(reference, "run", "semi").is_empty():
            warn(f"{label} is compared with itself")
    return reference, later_results


def match_cases(reference: pl.DataFrame, later: pl.DataFrame, label: str, context: Sequence[str]) -> pl.DataFrame:
    """Return the rows of both sides, oldest run first, with these extra columns:

    - `key`: the parameters that identify the case, as JSON. Rows with the same `name` and `key` match.
    - `unmatched_parameters`: the other parameters, as `NAME=VALUE`.
    - `is_later`, and `is_last_reference` for each benchmark's last reference run, which defines the expected cases.
    """
    reference = _sort_by_run_time(_select_related_runs(reference, later, label))
    reference = reference.with_columns(is_later=False, is_last_reference=pl.col("run") == pl.last("run").over("name"))
    later = _sort_by_run_time(later).with_columns(is_later=True, is_last_reference=False)
    rows = pl.concat([reference, later]).with_columns(pl.col("parameters").fill_null("{}"))
    environment_columns = [name for name in _ENVIRONMENT_COLUMNS if name in context]
    case_columns = ["name", "run", "is_later", "is_last_reference", "parameters", *environment_columns]
    cases = rows.select(case_columns).unique(maintain_order=True)
    cases = pl.concat(_add_case_keys(benchmark_cases, context) for benchmark_cases in cases.partition_by("name"))
    if context:
        _check_context(cases, context)
    return rows.join(cases, case_columns, "left", nulls_equal=True, maintain_order="left")


def _sort_by_run_time(results: pl.DataFrame) -> pl.DataFrame:
    return results.sort(pl.min("submit_time").over("run"), maintain_order=True)


def _select_related_runs(reference: pl.DataFrame, later: pl.DataFrame, label: str) -> pl.DataFrame:
    """Return `reference` with the benchmark names of `later`. If that is one run, drop runs of other benchmarks."""
    later_names = sorted(set(later["name"]))
    renames = _map_benchmark_names(sorted(set(reference["name"])), later_names, label)
    reference = reference.with_columns(pl.col("name").replace(renames))
    if later["run"].n_unique() > 1:
        return reference
    related = reference.filter(pl.col("name").is_in(later_names).any().over("run"))
    if excluded_names := sorted(set(reference["name"]) - set(related["name"])):
        benchmarks = format_count(len(excluded_names), "other benchmark")
        log_note(f"excluded the reference runs of {benchmarks}: {', '.join(excluded_names)}")
    return related


def _map_benchmark_names(reference_names: list[str], later_names: list[str], label: str) -> dict[str, str]:
    """Match the names ignoring case. If each side has a single benchmark, match those two regardless."""
    spellings = {name.lower(): name for name in later_names}
    renames = {name: name if name in later_names else spellings.get(name.lower(), name) for name in reference_names}
    if set(renames.values()).intersection(later_names):
        return renames
    if len(reference_names) > 1 or len(later_names) > 1:
        raise UsageError(
            f"nothing to compare: the reference has {', '.join(reference_names)}, "
            f"but {label} has {', '.join(later_names)}"
        )
    warn(f"the reference is of the benchmark {reference_names[0]}, but {label} is of {later_names[0]}")
    return {reference_names[0]: later_names[0]}


def _add_case_keys(cases: pl.DataFrame, context: Sequence[str]) -> pl.DataFrame:
    """Add `key` and `unmatched_parameters` to the `cases` of one benchmark.

    The key consists of the `context`. Without one, it has the parameters of both sides, plus those of one side that
    vary within the run.
    """
    parameters_by_json = {text: json.loads(text) for text in cases["parameters"].unique(maintain_order=True)}
    all_names = list(dict.fromkeys(name for parameters in parameters_by_json.values() for name in parameters))
    reference_names, later_names = (
        {name for text in cases.filter(is_side)["parameters"] for name in parameters_by_json[text]}
        for is_side in (IS_LAST_REFERENCE, IS_LATER)
    )
    has_both_sides = cases["is_later"].n_unique() > 1
    shared_names = reference_names & later_names if has_both_sides else set(all_names)
    runs = []
    for run_cases in cases.partition_by("run", "is_later"):
        parameter_sets = [parameters_by_json[text] for text in run_cases["parameters"]]
        key_names = list(context) or [
            name
            for name in all_names
            if name in shared_names or len({parameters.get(name) for parameters in parameter_sets}) > 1
        ]
        runs.append(_add_key_columns(run_cases, parameter_sets, key_names))
    return pl.concat(runs)


def _add_key_columns(cases: pl.DataFrame, parameter_sets: list[dict[str, str]], key_names: list[str]) -> pl.DataFrame:
    environment = {name: cases[name].to_list() for name in _ENVIRONMENT_COLUMNS if name in cases.columns}
    keys, unmatched = [], []
    for index, parameters in enumerate(parameter_sets):
        fields = {name: values[index] for name, values in environment.items()} | parameters
        keys.append(json.dumps({name: fields[name] for name in key_names if name in fields}))
        unmatched.append([f"{name}={value}" for name, value in parameters.items() if name not in key_names])
    return cases.with_columns(key=pl.Series(keys), unmatched_parameters=pl.Series(unmatched, dtype=pl.List(pl.String)))


def _check_context(cases: pl.DataFrame, context: Sequence[str]) -> None:
    parameter_names = {name for text in cases["parameters"].unique() for name in json.loads(text)}
    require_known("parameter", context, {*parameter_names, *_ENVIRONMENT_COLUMNS})
    if cases.select(pl.n_unique("parameters").over("name", "run", "key").max()).item() > 1:
        warn(f"some cases of one run have the same {', '.join(context)}, so they count as repeats of one case")
