"""Find the holds of a partition that occupy the capacity, whether each is selected, and in which group it is."""

import polars as pl

from corehours.analysis.accounting import cluster_scope, nesting
from corehours.analysis.accounting.pieces import WEIGHT, split_at_changes
from corehours.analysis.accounting.resource_scope import ResourceScope
from corehours.model.intervals import START
from corehours.model.jobs.derived import derive_resource_holds
from corehours.model.selection import Selection


def select_holds(partition: Selection, scope: ResourceScope) -> pl.LazyFrame:
    """Return the holds on the capacity, with `cluster`, `node_share`, `is_selected` and the group keys.

    Those of unselected entities remain, as they were not idle.
    """
    tables, capacity, queues = partition.tables, scope.capacity, partition.queues
    own_columns = {"node": "node_list", **{name: name for name in tables.site.dated_attributes}}
    if "cluster" in scope.capacity_keys.values():
        own_columns["cluster"] = "cluster"
    has_clusters = capacity.origin == "cluster"
    entity_columns = {key: pl.col(name) for key, name in scope.group_keys.items() if name not in own_columns}
    if has_clusters and len(capacity.clusters) > 1:
        entity_columns["cluster"] = tables.cluster_name
    flags = {
        "is_selected": partition.partition_conditions()[0],
        "is_in_queues": () if queues is None else (pl.col("queue").is_in(list(queues)),),
        "is_in_pilots": partition.capacity_conditions if capacity.origin == "pilots" else (),
    }
    entity_columns |= {name: pl.all_horizontal(conditions) for name, conditions in flags.items() if conditions}
    holds = _scan_holds(partition, scope, entity_columns).with_columns(
        **{name: pl.col(name).fill_null(False) if conditions else pl.lit(True) for name, conditions in flags.items()}
    )
    if "cluster" not in entity_columns:
        holds = holds.with_columns(cluster=pl.lit(capacity.clusters[0] if has_clusters else None, pl.String))
    if capacity.origin == "pilots":
        holds = holds.filter(~nesting.is_outside_pilots(tables), "is_in_pilots")
    if queues is None:
        holds = holds.with_columns(node_share=partition.node_share)
    elif has_clusters:
        holds = cluster_scope.add_queue_shares(partition, holds, capacity)
    else:
        holds = holds.filter("is_in_queues").with_columns(node_share=partition.node_share)
    if scope.nodes is not None:
        holds = holds.filter(pl.col("node_share") > 0)
    holds = _apply_dated_attributes(partition, holds, scope.by)
    return holds.with_columns(
        **{key: own_columns[name] for key, name in scope.group_keys.items() if name in own_columns}
    )


def _scan_holds(partition: Selection, scope: ResourceScope, entity_columns: dict[str, pl.Expr]) -> pl.LazyFrame:
    """Return the holds on the selected clusters, with the `entity_columns`, which are expressions on their entities."""
    tables = partition.tables
    if not tables.has_session_tables:
        # A job is its own hold, so no join is needed. `split_work` has applied the cluster conditions.
        return derive_resource_holds(
            tables.entities if entity_columns else tables.jobs, scope.resource, **entity_columns
        )
    holds = tables.holds.filter(partition.is_on_selected_cluster, resource=scope.resource)
    if tables.has_sessions:
        holds = nesting.subtract_nested_holds(tables, scope.resource, holds, split_idle=scope.split_idle)
    return holds.join(tables.entities.select("entity", **entity_columns), "entity", "left") if entity_columns else holds


def _apply_dated_attributes(selection: Selection, holds: pl.LazyFrame, by: list[str]) -> pl.LazyFrame:
    """Add each dated attribute in `by` or in a condition, and update `is_selected`. Split a hold where one changes."""
    tables = selection.tables
    dated_names = set(tables.site.dated_attributes)
    _, piece_conditions = selection.partition_conditions()
    condition_columns = {*condition.meta.root_names() for condition in piece_conditions}
    attributes = {name: tables.site.attributes[name] for name in sorted(dated_names & {*by, *condition_columns})}
    if not attributes:
        return holds

    change_times = pl.concat(attribute.change_times for attribute in attributes.values())
    pieces = split_at_changes(holds.with_columns(weight=1.0).collect(), change_times, tables.clock)
    # The conditions name columns of entities, such as `duration`, which holds have too with another meaning.
    entity_columns = {"entity", *condition_columns, *(attribute.key for attribute in attributes.values())} - dated_names
    time = tables.clock.to_timestamp_column(pl.col("piece_start"))
    results = (
        pieces.lazy()
        .select("entity", "is_selected", piece_start=START)
        .join(tables.entities.select(entity_columns), "entity", "left", maintain_order="left")
        .with_columns(**{name: attribute.look_up_value(time) for name, attribute in attributes.items()})
        .select(*attributes, is_selected=pl.all_horizontal("is_selected", *piece_conditions))
        .collect()
    )
    return pieces.with_columns(pl.col("duration") * WEIGHT, *results).lazy()
