"""The options that several command families share.

The name under which Click passes an option's value is that of the library's parameter; `messages` relies on this.
"""

import click

from corehours.cli.base_command import INPUT_PATH, OUTPUT_PATH, SOURCE_PATH
from corehours.output.target import OUTPUT_FORMATS


def convert_empty_to_none(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> object:
    """Pass None, the library's default, for a repeatable option that is absent."""
    return values or None


def _build_list_option(*declarations: str, metavar: str = "NAMES", help: str) -> click.Option:
    return click.Option(declarations, multiple=True, metavar=metavar, callback=convert_empty_to_none, help=help)


SELECTION_OPTIONS = (
    _build_list_option("--user", help="Select jobs by user. Separate several names with commas."),
    _build_list_option("--account", help="Select jobs by account."),
    _build_list_option("--queue", help="Select jobs by queue or partition."),
    _build_list_option("--state", help="Select by state, such as failed,timeout."),
    _build_list_option("--job", metavar="IDS", help="Select jobs or job arrays by id."),
    _build_list_option("--node", metavar="LIST", help="Select what ran on these nodes, such as cn[01-04]."),
    _build_list_option("--type", help="Select entities by type, such as job, pilot or task."),
    _build_list_option("--uid", metavar="IDS", help="Select entities by id."),
    _build_list_option("--name", "--named", "name", help="Select jobs or entities by name; * is a wildcard."),
    _build_list_option("--pilot", metavar="IDS", help="Select these pilots and their tasks."),
    _build_list_option("--session", help="Select pilot sessions by name."),
    click.Option(
        ["--class", "--label", "label"], metavar="REGEX", help="Select jobs whose label starts with a match of REGEX."
    ),
    click.Option(["--event"], metavar="POINT", help="Select entities that have this event, or reached state:NAME."),
    click.Option(["--where"], metavar="SQL", help="Select by an SQL condition, such as 'cores > 8'."),
    click.Option(
        ["--since"],
        metavar="TIME",
        help="Start of the time window: a date (2024-03-01), the start of a period (2024Q4), a duration before now "
        "(7d, 6mo, 1y), or seconds from the origin.",
    ),
    click.Option(["--until"], metavar="TIME", help="End of the time window, in the same forms as --since."),
    click.Option(
        ["--period"],
        metavar="NAME",
        help="A whole calendar period as the time window: 2026, 2026Q4, 2026-07, 2026-W27, last-month or this-year.",
    ),
)
SITE_FILE_OPTION = click.Option(
    ["--site"],
    metavar="FILE",
    type=INPUT_PATH,
    help="Site file, or none to use none. Default: $COREHOURS_SITE, or site.yaml in a configuration directory.",
)
SOURCE_OPTIONS = (
    click.Argument(["sources"], nargs=-1, metavar="[SOURCE]...", type=SOURCE_PATH),
    SITE_FILE_OPTION,
    click.Option(
        ["--timezone"],
        metavar="ZONE",
        help="Time zone for dates, periods and timestamps without a UTC offset. Default: the site's, or local.",
    ),
    click.Option(["--format"], metavar="NAME", help="Format of the sources. Default: detected from their content."),
    click.Option(
        ["--mapping"],
        metavar="FILE|PAIRS",
        type=INPUT_PATH,
        help="Read the sources as tables with these columns: a YAML file, or job_id=ID,cores=CPUS,duration=RUN:min.",
    ),
    click.Option(["--strict"], is_flag=True, help="Fail on a record that cannot be parsed, instead of warning."),
    click.Option(["--permissive"], is_flag=True, help="Skip the jobs of a Kronos run whose results are missing."),
    click.Option(
        ["--ranks-per-node"], type=int, metavar="N", help="Ranks per node, to derive the node count of a Kronos job."
    ),
    click.Option(
        ["--scheduler"], metavar="NAME", help="Scheduler to query instead of reading a source or the site's store."
    ),
    click.Option(["--cluster"], metavar="NAME", help="Cluster to query, or the cluster of records that name none."),
    click.Option(
        ["--dask"], metavar="ADDRESS", help="Compute on the Dask cluster with this address or scheduler file."
    ),
)
SITE_OPTIONS = (
    click.Option(
        ["--scheduler"],
        metavar="NAME",
        help="Scheduler to use: local, slurm, sge, pbs or lsf. Default: the platform's, or this machine's.",
    ),
    click.Option(["-p", "--platform"], metavar="NAME|FILE", help="Platform that holds the site's settings."),
    click.Option(
        ["--partition", "--queue"],
        metavar="NAME",
        help="Partition or queue to use. Default: the platform's, or the scheduler's default.",
    ),
)
OUTPUT_OPTIONS = (
    click.Option(
        ["--output", "output_format"], type=click.Choice(OUTPUT_FORMATS), help="Output format. Default: table."
    ),
    click.Option(
        ["-o", "file"], metavar="FILE", type=OUTPUT_PATH, help="Write to FILE. Its extension sets the output format."
    ),
)
TABLE_OPTIONS = (
    _build_list_option("--columns", help="Show only these columns."),
    _build_list_option("--sort", help="Sort by these columns; --sort=-NAME sorts in descending order."),
    click.Option(["--limit"], type=click.IntRange(0), metavar="N", help="Show only the first N rows; 0 shows all."),
)
PLOT_OPTION = click.Option(
    ["--plot"], metavar="FILE", type=OUTPUT_PATH, help="Also write a chart, as PNG, SVG, PDF or HTML."
)

capacity_option = click.option("--capacity", type=float, metavar="N", help="Number of cores or GPUs available.")
all_columns_option = click.option(
    "--all-columns", is_flag=True, help="Include the scheduler's own job fields, such as slurm_qos."
)
group_by_option = click.option(
    "--by",
    multiple=True,
    metavar="COLUMNS",
    callback=convert_empty_to_none,
    help="Group by these job or entity columns.",
)
