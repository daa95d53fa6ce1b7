"""The `bench` commands that compare runs, and publish their results for later comparison."""

from typing import Any

import click

import corehours
from corehours.cli.base_command import SOURCE_PATH
from corehours.cli.commands.bench.options import parse_percentage
from corehours.cli.commands.bench.output import build_comparison_result
from corehours.cli.table_command import Table, TableResult, table_command

_PERCENTAGE_SETTINGS: dict[str, Any] = {"callback": parse_percentage, "metavar": "PERCENT"}
_repository_option = click.option(
    "--repository", metavar="DIR", help="Git repository of published results. Default: $UBENCH_RESULTS_DIR."
)


@table_command(has_plot=True)
@click.argument("before", type=SOURCE_PATH)
@click.argument("after", type=SOURCE_PATH, nargs=-1, required=True)
@click.option(
    "-r",
    "--reference",
    multiple=True,
    type=SOURCE_PATH,
    metavar="RUN",
    help="Add a reference run, or a directory of reference runs.",
)
@click.option(
    "-t", "--threshold", default="2%", help="Smallest change that matters. Default: 2%.", **_PERCENTAGE_SETTINGS
)
@click.option(
    "--confidence", default="95%", help="Confidence level for all rows together. Default: 95%.", **_PERCENTAGE_SETTINGS
)
@click.option(
    "--noise",
    help="Relative standard deviation between runs, assumed if each side has one run. Default: 1%.",
    **_PERCENTAGE_SETTINGS,
)
@click.option("-c", "--context", multiple=True, metavar="NAMES", help="Match cases by these parameters only.")
@click.option("--higher", multiple=True, metavar="METRICS", help="Metrics for which higher is better; * is a wildcard.")
@click.option("--lower", multiple=True, metavar="METRICS", help="Metrics for which lower is better.")
@click.option("-b", "--benchmark", multiple=True, metavar="NAMES", help="Compare only these benchmarks.")
@click.option("-i", is_flag=True, expose_value=False, help="Ignored. It may precede the runs, as in UncleBench.")
@_repository_option
@click.option("--junit", metavar="FILE", help="Also write a JUnit XML report.")
@click.option("--fail-on-unclear", is_flag=True, help="Exit with status 1 also if a verdict is unclear.")
def compare(
    before: str, after: tuple[str, ...], reference: tuple[str, ...], fail_on_unclear: bool, **options: Any
) -> TableResult:
    """Compare runs to find significant performance changes.

    Each run is a source, a directory of runs, an id from `bench list`, or a revision of the results repository. The
    exit status is 1 if a result is worse, failed or missing.

    \b
    corehours bench compare runs/before runs/after
    corehours bench compare baseline/ runs/after --junit report.xml
    """
    comparison = corehours.bench.compare([before, *reference], *after, **options)
    return build_comparison_result(comparison, fail_on_unclear=fail_on_unclear)


@table_command()
@click.argument("run", type=SOURCE_PATH, required=False)
@_repository_option
@click.option("--remote", metavar="URL", help="Remote to clone and push to. Default: $UBENCH_PUBLISH_REPOSITORY.")
@click.option(
    "--dir", "-pub", "folder", default="", metavar="NAME", help="Subdirectory of results/, such as a platform's name."
)
@click.option("-m", "-msg", "--message", metavar="TEXT", help="Commit message.")
@click.option("--push", is_flag=True, help="Also push the commit.")
def publish(run: str | None, **options: Any) -> Table:
    """Commit the results of a run to a git repository.

    `bench compare` accepts the repository's revisions as runs.

    \b
    corehours bench publish --repository ~/results --dir orion
    """
    return corehours.bench.publish(run, **options)


COMMANDS = [compare, publish]
