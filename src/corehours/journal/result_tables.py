"""The stored form of the patterns and result tables that a definition declares. Its front end evaluates them."""

from msgspec import Struct, field

STATISTICS = ("first", "last", "cnt", "min", "max", "sum", "avg", "std")


class Pattern(Struct, omit_defaults=True):
    """A regular expression or, depending on `mode`, an expression over other patterns."""

    text: str
    mode: str = "pattern"
    type: str = "string"
    unit: str = ""
    default: str | None = None
    dotall: bool = False


class Scan(Struct):
    """The patterns to search for in the files that match the glob `files`."""

    files: str
    patterns: dict[str, Pattern]


class Column(Struct, omit_defaults=True):
    name: str
    title: str
    format: str = ""
    type: str = "string"  # applies if the column shows a parameter


class Table(Struct, omit_defaults=True):
    """A result table. Its rows come from `analysers`, which are named groups of scans."""

    name: str
    analysers: list[str]
    columns: list[Column]
    sort: dict[str, bool] = {}  # the sort keys, and whether each is numeric
    filter: str = ""
    transpose: bool = False


class Report(Struct, omit_defaults=True):
    """What to extract from the output of one step, and how to tabulate it."""

    scans: dict[str, list[Scan]]  # by analyser
    tables: list[Table]
    columns: dict[str, str]  # maps a pattern or statistic to the name of its column in the case table
    # The scans of upstream steps whose values join the row, by analyser and step.
    upstream_scans: dict[str, dict[str, list[Scan]]] = field(name="earlier", default_factory=dict)


class Analysis(Struct, omit_defaults=True):
    """The inputs with which a `Report` is evaluated for one work package."""

    directory: str = field(name="folder")
    values: dict[str, str] = {}  # of the parameters that the report references
    # By analyser, the directories that contribute to its row, if they are more than the work package's.
    pooled_directories: dict[str, list[str]] = field(name="pooled", default_factory=dict)
    # By upstream step. Their pooled directories cover all iterations.
    upstream_analyses: dict[str, Analysis] = field(name="earlier", default_factory=dict)


class Row(Struct, array_like=True):
    """One row of a `Table`. It is stored as an array, so the order of the fields is fixed."""

    table: str
    analyser: str
    cells: list[str | None]
    sort_keys: list[str | None]  # the values of the table's sort keys
