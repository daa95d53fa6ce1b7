"""Sources of each kind, for the tests of charts, reports and exports."""

import json

from support.samples import CORPUS, ROOT, format_timestamp

HTML_INJECTION = "</script><img src=x onerror=alert(1)>"
JOBS = ROOT / "examples" / "sacct.txt"
SESSION = CORPUS / "radical" / "local-1.103-two-pilots.tar.gz"
KRONOS = CORPUS / "kronos" / "synapp-run"
RESULTS = CORPUS / "unclebench" / "recorded" / "sumsq"

# Job  Core hours  Wait    CPU efficiency  Busy cores in each of the four hours
# 1    8           60 s    100%            4 4 0 0
# 2    4           3600 s  50%             0 2 2 0
# 3    16          600 s   25%             0 0 8 8
THREE_JOBS = (
    "JobID|JobName|User|Account|Partition|State|NCPUS|NodeList|Submit|Start|End|TotalCPU",
    "1|solve|ada|climate|short|COMPLETED|4|cn1|2023-12-31T23:59:00|2024-01-01T00:00:00|2024-01-01T02:00:00|08:00:00",
    "2|relax|grace|steel|long|FAILED|2|cn2|2024-01-01T00:00:00|2024-01-01T01:00:00|2024-01-01T03:00:00|02:00:00",
    "3|merge|ada|climate|short|COMPLETED|8|cn3|2024-01-01T01:50:00|2024-01-01T02:00:00|2024-01-01T04:00:00|04:00:00",
)


def format_job_log(*names):
    """Return sacct lines with a job for each of `names`, which is also its user and account.

    Job n starts after n minutes and runs for 5 days on 10 * n cores, at 90% CPU efficiency. Job 1 times out.
    """
    lines = ["JobID\tJobName\tUser\tAccount\tPartition\tState\tNCPUS\tNodeList\tSubmit\tStart\tEnd\tTotalCPU"]
    for number, name in enumerate(names, 1):
        state = "TIMEOUT" if number == 1 else "COMPLETED"
        timestamps = map(format_timestamp, (0, 60 * number, 60 * number + 5 * 86_400))
        fields = [number, name, name, name, f"q{number % 2}", state, 10 * number, f"cn{number}", *timestamps]
        lines.append("\t".join(map(str, [*fields, f"{45 * number}-00:00:00"])))
    return lines


def write_kronos_run(run_directory, speedup=1):
    """Write a run of two 4-second jobs: `solver` on two ranks, and `post`, which starts 2 seconds later, on one.

    Each rank has two frames of 2 seconds. At a `speedup` of 1, `solver` does 3e9 + 1e9 and 6e9 + 2e9 flop, and `post`
    does 2e9 and 2e9.
    """
    jobs = [("solver", 4, [[3, 1], [6, 2]]), ("post", 6, [[2, 2]])]
    for index, (label, end, gigaflops_by_rank) in enumerate(jobs):
        ranks = []
        for rank, gigaflops in enumerate(gigaflops_by_rank):
            flops = [amount * 10**9 * speedup for amount in gigaflops]
            stats = {"cpu": {"count": sum(flops), "elapsed": 4}}
            time_series = {"durations": [2, 2], "flops": flops}
            ranks.append({"rank": rank, "host": "cn1", "stats": stats, "time_series": time_series})
        results = {"tag": "KRONOS-KRESULTS-MAGIC", "version": 1, "created": f"{format_timestamp(end)}Z", "ranks": ranks}
        job_directory = run_directory / f"job-{index}"
        job_directory.mkdir(parents=True)
        (job_directory / "input.json").write_text(json.dumps({"metadata": {"job_name": label, "workload_name": label}}))
        (job_directory / "statistics.kresults").write_text(json.dumps(results))
    return run_directory
