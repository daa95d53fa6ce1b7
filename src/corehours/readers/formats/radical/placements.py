"""Build a session's placements: the cores and GPUs that each pilot and task had on each node."""

import polars as pl

from corehours.readers.formats.radical.records import PLACEMENT_SCHEMA, Records

_IS_PILOT = pl.col("type") == "pilot"


def build_placements(documents: list[Records], entities: pl.DataFrame) -> pl.DataFrame:
    """Return the recorded placements, and substitutes for the pilots and allocated tasks that have none."""
    rows = [row for document in documents for row in document.placements]
    placements = (
        pl.DataFrame(rows, PLACEMENT_SCHEMA, orient="row")
        .with_columns(pl.col("slots").str.split(",").cast(pl.List(pl.Int64), strict=False))
        .join(entities.select("uid", "entity", "pilot", "type"), "uid", maintain_order="left")
        .unique(["entity", "resource", "node_id", "node", "reserved"], keep="last", maintain_order=True)
    )
    placements = _make_node_names_unique(placements)
    holds_resources = _IS_PILOT | (pl.col("is_allocated") & (pl.col("type") != "raptor.task"))
    entities_without_placements = entities.filter(holds_resources).join(placements, "entity", "anti")
    return pl.concat([placements, *_build_requested_placements(entities_without_placements)], how="diagonal")


def add_resource_totals(entities: pl.DataFrame, placements: pl.DataFrame) -> pl.DataFrame:
    """Add each entity's `cores`, `gpus` and `node_list`. A fraction of a GPU is rounded up."""
    node = pl.col("node")

    def sum_amounts(resource: str) -> pl.Expr:
        has_resource = pl.col("resource") == resource
        is_unknown = (has_resource & pl.col("amount").is_null()).any()
        return pl.when(~is_unknown).then(pl.when(has_resource).then("amount").sum())

    totals = placements.group_by("entity").agg(
        cores=sum_amounts("cpu"),
        gpus=sum_amounts("gpu"),
        node_list=pl.when(node.count() > 0).then(node.unique().str.join(",")),
    )
    return entities.join(totals.with_columns(pl.col("gpus").ceil()), "entity", "left", maintain_order="left")


def _make_node_names_unique(placements: pl.DataFrame) -> pl.DataFrame:
    """Append the node's id to each name that several nodes of one pilot share, such as `localhost`."""
    key = ["pilot", "node"]
    name_counts = placements.filter(_IS_PILOT, pl.col("resource") == "cpu").group_by(key).len("name_count")
    is_ambiguous = pl.col("name_count") > 1
    return placements.join(name_counts, key, "left", maintain_order="left").with_columns(
        node=pl.when(is_ambiguous).then(pl.format("{}-{}", "node", "node_id")).otherwise("node")
    )


def _build_requested_placements(entities: pl.DataFrame) -> list[pl.DataFrame]:
    """Return placements without a node, with the requested amounts. Without a record, the amounts are null."""
    holders_by_resource = {
        "cpu": entities.filter(pl.col("requested_cpu").ne_missing(0)),
        "gpu": entities.filter((pl.col("requested_gpu") > 0) | ~pl.col("has_record")),
    }
    return [
        holders.select("entity", resource=pl.lit(resource), amount=f"requested_{resource}", reserved=False)
        for resource, holders in holders_by_resource.items()
    ]
