"""The `nodes` command group. `expand`, `fold` and `count` do not import Polars, so that scripts can call them often."""

import sys
from typing import Any

import click

import corehours
from corehours.cli.base_command import BaseCommand
from corehours.cli.options import OUTPUT_OPTIONS, SITE_OPTIONS
from corehours.cli.table_command import TableResult, table_command
from corehours.cli.trace_loader import load_all_jobs
from corehours.errors import UsageError
from corehours.output.target import OutputTarget
lazy from corehours.output.display import Display
lazy from corehours.trace import Trace

_NODE_LISTS_ARGUMENT = click.Argument(["node_lists"], nargs=-1, required=True, metavar="LIST...")


@click.group()
def nodes() -> None:
    """Expand, fold and count node lists, and find idle or suspect nodes.

    A LIST of - is read from standard input.

    \b
    corehours nodes fold cn01 cn02 cn03
    """


def _join_node_lists(node_lists: tuple[str, ...]) -> str:
    return " ".join(_read_standard_input() if node_list == "-" else node_list for node_list in node_lists)


def _read_standard_input() -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace")


@nodes.command(cls=BaseCommand, params=[_NODE_LISTS_ARGUMENT, *OUTPUT_OPTIONS])
def expand(node_lists: tuple[str, ...], output_format: str | None, file: str | None) -> None:
    """Expand a node list into one name per line.

    \b
    corehours nodes expand 'cn[01-04]'
    """
    OutputTarget.from_options(output_format, file).write_column(
        "node", corehours.nodes.expand(_join_node_lists(node_lists))
    )


@nodes.command(cls=BaseCommand, params=[_NODE_LISTS_ARGUMENT, *OUTPUT_OPTIONS])
def fold(node_lists: tuple[str, ...], output_format: str | None, file: str | None) -> None:
    """Fold node names into range notation.

    \b
    corehours nodes fold cn01 cn02 cn03
    """
    OutputTarget.from_options(output_format, file).write_column(
        "node_list", [corehours.nodes.fold(_join_node_lists(node_lists))]
    )


@nodes.command(cls=BaseCommand, params=[_NODE_LISTS_ARGUMENT, *OUTPUT_OPTIONS])
def count(node_lists: tuple[str, ...], output_format: str | None, file: str | None) -> None:
    """Count the distinct nodes in a node list.

    \b
    corehours nodes count 'r[1-4]n[01-32]'
    """
    OutputTarget.from_options(output_format, file).write_column(
        "count", [corehours.nodes.count(_join_node_lists(node_lists))]
    )


@nodes.command(cls=BaseCommand, params=[*SITE_OPTIONS, *OUTPUT_OPTIONS])
def idle(output_format: str | None, file: str | None, **site: Any) -> None:
    """List the idle nodes of a partition.

    Drained and reserved nodes are excluded.

    \b
    corehours nodes idle --partition gpu
    """
    OutputTarget.from_options(output_format, file).write_column("node", corehours.bench.idle_nodes(**site))


@nodes.command(cls=BaseCommand, params=[*SITE_OPTIONS, *OUTPUT_OPTIONS])
@click.argument("node_spec", nargs=-1, required=True, metavar="SPEC...")
def plan(node_spec: tuple[str, ...], output_format: str | None, file: str | None, **site: Any) -> None:
    """Show the jobs that a value of `bench run -w` expands to.

    \b
    corehours nodes plan all4 '2,4,cn[200-205]'
    """
    OutputTarget.from_options(output_format, file).write_result(
        corehours.bench.plan_nodes(node_spec, **site), Display("UTC"), show_all_rows=True
    )


@table_command(load=load_all_jobs, has_plot=True)
@click.option(
    "--screen-list",
    is_flag=True,
    help="Print only a node list for `bench screen`: each suspect node, and two healthy ones to compare it with.",
)
def health(trace: Trace, screen_list: bool) -> TableResult | None:
    """Find nodes on which jobs fail, or run slowly, more often than elsewhere.

    The selection options choose the nodes to list. The counts always include all jobs of the selected time.

    \b
    corehours nodes health --since 90d
    corehours bench screen stream.yaml --nodes "$(corehours nodes health --screen-list)"
    """
    if not screen_list:
        result = trace.node_health()
        hidden_columns = ["cluster"] if result["cluster"].n_unique() == 1 else []
        return TableResult(result, trace.plot.node_health, hidden_columns=hidden_columns)
    options = click.get_current_context().params
    if any(options[name] for name in ("plot", "columns", "sort", "limit")):
        raise UsageError("--screen-list prints no table; omit --plot, --columns, --sort and --limit")
    target = OutputTarget.from_options(options["output_format"], options["file"])
    target.write_column("node_list", [trace.list_nodes_to_screen()])
    return None


nodes.add_command(health)

COMMANDS = [nodes]
