"""Nextflow's trace files and Snakemake's benchmark files. Both fill the table `workflow_tasks`."""

from corehours.readers import Format
from corehours.readers.formats.workflows import nextflow, snakemake

FORMATS = [
    Format(
        "nextflow",
        "nextflow",
        nextflow.is_trace,
        nextflow.read_files,
        column_hints={
            "cores": "add cpus to Nextflow's trace.fields, or load the scheduler's accounting too",
            "used_cpu_time": "add %cpu and realtime to Nextflow's trace.fields",
        },
        signature=nextflow.has_signature,
    ),
    Format(
        "snakemake",
        "snakemake",
        snakemake.is_benchmark,
        snakemake.read_files,
        column_hints={"cores": "run Snakemake with --benchmark-extended"},
        signature=snakemake.has_signature,
    ),
]
