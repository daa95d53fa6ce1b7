"""Lines of Nextflow traces and Snakemake benchmarks. `|` stands for the separator."""

TRACE_HEADER = "task_id|hash|native_id|name|status|exit|submit|duration|realtime|%cpu|peak_rss|peak_vmem|rchar|wchar"
BENCHMARK_HEADER = "s|h:m:s|max_rss|max_vms|max_uss|max_pss|io_in|io_out|mean_load|cpu_time"
EXTENDED_HEADER = f"{BENCHMARK_HEADER}|jobid|rule_name|wildcards|params|threads|cpu_usage|resources|input_size_mb"


def separate_cells(*lines, separator="\t"):
    return [line.replace("|", separator) for line in lines]


def format_task(native_id, *, status="COMPLETED", submit="2024-01-01 00:00:00.250", tag="a"):
    """Return a task that waited for a minute, and ran for an hour on 2 cores and 3 GiB."""
    task_hash = f"ab/{native_id}"
    return f"1|{task_hash}|{native_id}|RNA:ALIGN ({tag})|{status}|0|{submit}|1h 1m|1h|200.0%|3 GB|4 GB|1 MB|0"


def format_benchmark(seconds, wildcards="{'sample': 'A', 'lane': 'x/1'}"):
    """Return an extended row of the rule `bwa_map`, which used 2 of 4 threads and 3 GiB."""
    measurements = f"{seconds}|0:00:00|3072.00|4096.00|1.00|1.00|0.00|0.00|200.00|{2 * seconds}"
    resources = "{'_cores': 4, 'disk_mb': 5, 'mem_mb': 8000, 'mem_mib': 7630, 'runtime': 90}"
    return f"""{measurements}|3|bwa_map|{wildcards}|{{'key': 'se"cret'}}|4|0.00|{resources}|{{}}"""
