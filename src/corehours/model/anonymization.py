"""Replace the sensitive values in a trace's tables before any analysis runs, so that no result can contain one."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from corehours.model.chunks.source import JobSource
from corehours.model.jobs.job_groups import store_job_groups
from corehours.model.jobs.lookup import JobFilter, TimeRange
from corehours.model.selection import Selection
from corehours.model.site import ATTRIBUTE_KEYS, Site
from corehours.model.table_registry import SENSITIVE_COLUMNS, TABLES
from corehours.model.tables import RecordedTable, Tables

# A user may choose any uid, so uids are treated like job names. Those that a runtime generates reveal nothing.
_UID_COLUMNS = frozendict(uid="job", parent="job", pilot="job")
_GENERATED_UID_PATTERN = r"^(?:pilot|task|unit)\.[0-9]+$"
# A scheduler's job id, such as `11_3` or `8[2].head`. GNU time's reports have ids of the form `FILE#NUMBER`.
_SCHEDULER_ID_PATTERN = r"^[0-9][^#]*$"
# A reader derives such an id from the file name.
_HAS_DERIVED_ID = pl.col("fingerprint").is_not_null() | ~pl.col("job_id").str.contains(_SCHEDULER_ID_PATTERN)
_PUBLIC_FILTERS = ("queue", "state", "type", "node", "event")
_SITE_FILE_NAME = "the site file"


class _Pseudonyms:
    """A value keeps its pseudonym, which is a prefix and a number, in every table and column with that prefix."""

    def __init__(self) -> None:
        self._originals: dict[str, pl.Series] = defaultdict(partial(pl.Series, dtype=pl.String))

    def add_values(self, prefix: str, values: pl.Series) -> None:
        """Number the new `values`. A random order hides even their alphabetical order."""
        originals = self._originals[prefix]
        values = values.drop_nulls().unique()
        new_values = values.filter(~values.is_in(originals.implode())).shuffle(secrets.randbits(63))
        self._originals[prefix] = pl.concat([originals, new_values])

    def get_mapping(self, prefix: str) -> tuple[pl.Series, pl.Series]:
        """Return the values that were added with `prefix`, and their pseudonyms."""
        originals = self._originals[prefix]
        return originals, prefix + pl.int_range(1, len(originals) + 1, eager=True).cast(pl.String)

    def replace_column(self, rows: pl.DataFrame, column: str, prefix: str) -> pl.DataFrame:
        self.add_values(prefix, rows[column])
        return rows.with_columns(pl.col(column).replace(*self.get_mapping(prefix)))


def anonymize_selection(selection: Selection) -> Selection:
    """Return `selection` with pseudonyms, such as `user7`, in the sensitive columns and in the site's attributes."""
    pseudonyms = _Pseudonyms()
    tables = _anonymize_tables(selection.tables, selection.time_range, pseudonyms)
    # A condition on these columns is kept as one, because analyses apply it to other rows than entire jobs too.
    restorable_columns = {"cluster", *ATTRIBUTE_KEYS, *tables.site.attributes}
    translated_conditions, other_conditions = [], []
    for condition in selection.conditions:
        if (columns := set(condition.meta.root_names())) and columns <= restorable_columns:
            translated_conditions.append(_translate_condition(condition, pseudonyms))
        else:
            other_conditions.append(condition)
    selection = replace(selection, conditions=tuple(other_conditions)).replace_tables(tables)
    filters = tuple((name, value if name in _PUBLIC_FILTERS else "(hidden)") for name, value in selection.filters)
    return replace(selection, conditions=(*selection.conditions, *translated_conditions), filters=filters)


def _translate_condition(condition: pl.Expr, pseudonyms: _Pseudonyms) -> pl.Expr:
    """Return a condition on pseudonyms that is equivalent to `condition`. Each column's prefix is its name."""
    names = list(dict.fromkeys(condition.meta.root_names()))

    def evaluate(columns: Sequence[pl.Series]) -> pl.Series:
        originals = (column.replace(*reversed(pseudonyms.get_mapping(column.name))) for column in columns)
        return pl.DataFrame(list(originals)).select(condition).to_series()

    return pl.map_batches(names, evaluate, pl.Boolean, is_elementwise=True)


def _anonymize_tables(tables: Tables, time_range: TimeRange, pseudonyms: _Pseudonyms) -> Tables:
    """Only the jobs in `time_range` get all their pseudonyms. The others keep those of their user and account."""
    other_tables = {name: rows for name, rows in tables.recorded.items() if name != "jobs"}
    frames = {name: (rows() if callable(rows) else rows).lazy() for name, rows in other_tables.items()}
    frames["sources"] = tables.sources.lazy()
    source = tables.job_source
    # The site's owners are numbered together with those of the jobs, so a number does not reveal who has jobs.
    owners = {f"job {key}": source.list_values(key).to_frame().lazy() for key in ATTRIBUTE_KEYS}
    values = [_list_values(*item) for item in (frames | owners | _list_site_owners(tables.site)).items()]
    chunks = source.find_chunks(JobFilter(time_range=time_range))
    values.append(source.collect_chunks(chunks, lambda jobs: _list_values("jobs", store_job_groups(jobs))).lazy())
    for (prefix,), rows in pl.concat(values).collect().group_by("prefix"):
        pseudonyms.add_values(prefix, rows["value"])

    frames = {name: _replace_values(name, rows, pseudonyms) for name, rows in frames.items()}
    recorded: dict[str, RecordedTable] = {
        name: frames[name].collect() if isinstance(rows, pl.DataFrame) else frames[name]
        for name, rows in other_tables.items()
    }
    if "jobs" in tables.recorded:
        recorded["jobs"] = _anonymize_jobs(source, pseudonyms)
    site = _anonymize_site(tables.site, pseudonyms)
    return replace(tables, recorded=recorded, sources=frames["sources"].collect(), site=site)


def _anonymize_jobs(source: JobSource, pseudonyms: _Pseudonyms) -> JobSource:
    def scan_range(chunks: range, first_row: int) -> pl.LazyFrame:
        return _replace_values("jobs", store_job_groups(source.scan_range(chunks, first_row)), pseudonyms)

    def load_statistics(names: Sequence[str]) -> pl.DataFrame:
        keys = (key for key in ATTRIBUTE_KEYS if key in names)
        lists = (pl.col(key).list.eval(pl.element().replace(*pseudonyms.get_mapping(key))) for key in keys)
        return source.get_statistics(*names).with_columns(lists)

    return JobSource(source.row_counts, scan_range, load_statistics)


def _list_site_owners(site: Site) -> dict[str, pl.LazyFrame]:
    return {
        f"site {name}": attribute.rows.lazy().select(pl.col("owner").alias(attribute.key))
        for name, attribute in site.attributes.items()
    }


def _anonymize_site(site: Site, pseudonyms: _Pseudonyms) -> Site:
    """An attribute's values get its name as their prefix, as in `department2`."""
    location = {"location": pl.lit(_SITE_FILE_NAME)}
    attributes = {}
    for name, attribute in site.attributes.items():
        rows = pseudonyms.replace_column(attribute.rows.with_columns(**location), "owner", attribute.key)
        attributes[name] = replace(attribute, rows=pseudonyms.replace_column(rows, "value", name))
    allocations = site.allocations.clear()
    for (name,), rows in site.allocations.group_by("attribute", maintain_order=True):
        allocations = pl.concat([allocations, pseudonyms.replace_column(rows, "owner", name)])
    return replace(
        site,
        path=site.path and _SITE_FILE_NAME,
        attributes=attributes,
        # The order of the file would reveal the alphabetical order.
        allocations=allocations.with_columns(**location).sort("attribute", "owner", maintain_order=True),
        prices=pseudonyms.replace_column(site.prices, "account", "account").with_columns(**location),
        capacity=site.capacity.with_columns(source=pl.lit(_SITE_FILE_NAME)),
    )


def _list_sensitive_columns(table: str, rows: pl.LazyFrame) -> dict[str, str | None]:
    """Return the prefix of each sensitive column of `rows`. A column with None gets no pseudonyms."""
    prefixes = {**SENSITIVE_COLUMNS, **_UID_COLUMNS, **(TABLES[table].sensitive_columns if table in TABLES else {})}
    schema = rows.collect_schema()
    return {column: prefix for column, prefix in prefixes.items() if column in schema}


def _list_values(table: str, rows: pl.LazyFrame) -> pl.LazyFrame:
    """Return the `prefix` and the `value` of everything in `rows` that needs a pseudonym."""
    columns = [(pl.col(column), prefix) for column, prefix in _list_sensitive_columns(table, rows).items() if prefix]
    if table == "jobs":
        columns.append((pl.when(_HAS_DERIVED_ID).then("job_id"), "id"))
    parts = (rows.select(value=column.cast(pl.String).unique(), prefix=pl.lit(prefix)) for column, prefix in columns)
    values = pl.concat([pl.LazyFrame(schema={"value": pl.String, "prefix": pl.String}), *parts])
    return values.filter(~pl.col("value").str.contains(_GENERATED_UID_PATTERN))


def _replace_values(table: str, rows: pl.LazyFrame, pseudonyms: _Pseudonyms) -> pl.LazyFrame:
    """Replace the sensitive values of `rows` by their pseudonyms, or by null if they have none."""

    def replace_column(name: str, prefix: str | None) -> pl.Expr:
        if prefix is None:
            return pl.lit(None, pl.String).alias(name)
        value = pl.col(name).cast(pl.String)
        pseudonym = value.replace_strict(*pseudonyms.get_mapping(prefix), default=None, return_dtype=pl.String)
        return pl.when(value.str.contains(_GENERATED_UID_PATTERN)).then(value).otherwise(pseudonym)

    columns = [replace_column(*item) for item in _list_sensitive_columns(table, rows).items()]
    if table == "jobs":
        # A measurement may be named for its batch job, whose own id must still match `batch_job`.
        columns.append(pl.when(_HAS_DERIVED_ID).then(replace_column("job_id", "id")).otherwise("job_id"))
    elif "job_id" in rows.collect_schema():
        columns.append(pl.col("job_id").replace(*pseudonyms.get_mapping("id")))
    return rows.with_columns(columns)
