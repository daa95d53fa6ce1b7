"""The commands of a fake PBS and LSF, written from the output of OpenPBS 23.06 and from LSF's manual.

Jobs really run, and each is stored as a JSON file in $FAKE_SCHEDULER_DIR. A job selects an outcome that only a
scheduler can cause by writing it to $OUTCOME_FILE: a key of OUTCOMES, `requeued`, or `purged` for a job that leaves no
record. The nodes form a host group, which bhosts condenses.
"""

import json
import os
import re
import sys
import time
from pathlib import Path
lazy import argparse
lazy import shlex
lazy import signal
lazy import subprocess

DIRECTORY = Path(os.environ["FAKE_SCHEDULER_DIR"])
SETTINGS = json.loads((DIRECTORY / "settings.json").read_text())
# PBS's Exit_status and LSF's termination reason.
OUTCOMES = {
    "timeout": (-29, "TERM_RUNLIMIT: job killed after reaching LSF run time limit."),
    "out_of_memory": (-27, "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit."),
    "cancelled": (271, "TERM_OWNER: job killed by owner."),
    "node_fail": (-20, "TERM_ZOMBIE: job exited while LSF is not available."),
    "preempted": (None, "TERM_PREEMPT: job killed after preemption."),
}
# The state, and the memory in the unit in which it was set.
PBS_NODES = {
    "cn1": ("free", "8gb"),
    "cn2": ("free", "8388608kb"),
    "cn3": ("job-exclusive", "8192mb"),
    "cn4": ("offline", "8gb"),
}
PBS_QUEUES = ("workq", "short")
# The status and the number of used slots.
LSF_HOSTS = {"cn1": ("ok", 0), "cn2": ("ok", 0), "cn3": ("closed_Excl", 4), "cn4": ("closed_Adm", 0)}
UNFINISHED = ("pending", "running")


def write_json(path, value):
    staging_path = DIRECTORY / f"staging-{os.getpid()}"
    staging_path.write_text(json.dumps(value))
    staging_path.rename(path)


def update_job(job, **changes):
    job |= changes
    write_json(DIRECTORY / f"{job['number']}-{job['index']}.job", job)


def list_jobs(*states, ids=None):
    jobs = [json.loads(path.read_text()) for path in sorted(DIRECTORY.glob("*.job"))]
    return [job for job in jobs if job["state"] in states and (ids is None or {job["id"], job["array_id"]} & set(ids))]


def list_accounted_jobs(ids):
    """Return the ended jobs among `ids`, except those that `accounting_lag` still hides."""
    for job in list_jobs("ended", ids=ids):
        update_job(job, query_count=job.get("query_count", 0) + 1)
    return [job for job in list_jobs("ended", ids=ids) if job.get("query_count", 0) > SETTINGS["accounting_lag"]]


def exit_with_error(exit_status, message):
    print(message, file=sys.stderr)
    sys.exit(exit_status)


def log_call(command):
    with (DIRECTORY / "calls").open("a") as calls:
        print(command, file=calls)


def parse_options(script, arguments, *, prefix, value_options, flag):
    """Parse the directives before the first command of `script`, then `arguments`. An unknown option is an error."""
    parser = argparse.ArgumentParser(add_help=False)
    for name in value_options:
        parser.add_argument(f"-{name}", action="append", default=[])
    parser.add_argument(flag, action="store_true")
    parser.add_argument("script", nargs="?")
    header = re.match(r"(?:#.*\n|\n)*", script)[0]
    return parser.parse_args(shlex.split(" ".join(re.findall(rf"(?m)^{prefix} (.*)", header))) + arguments)


def run_qsub(arguments):
    script = sys.stdin.read()
    options = parse_options(script, arguments, prefix="#PBS", value_options="AJNSjloqrv", flag="-f")
    if not options.f:
        log_call("qsub-in-background")
    array = re.fullmatch(r"1-([0-9]+)(%[0-9]+)?", "".join(options.J))
    if array and (array[1] == "1" or (array[2] and SETTINGS["rejects_array_throttle"])):
        exit_with_error(2, "qsub: illegal -J value")
    array_size = int(array[1]) if array else 0
    if is_over_limit(array_size):
        exit_with_error(38, "qsub: would exceed queue generic's per-user limit")
    if "nowhere" in options.q:
        exit_with_error(170, "qsub: Unknown queue")
    resources = dict(re.findall(r"(\w+)=([^:+ ]+)", " ".join(options.l)))
    # PBS knows a host only by its short name. It accepts a job for an unknown host, which never starts.
    if "." in resources.get("host", ""):
        SETTINGS["hold_reason"] = "Can Never Run: Insufficient amount of resource: host"
        write_json(DIRECTORY / "settings.json", SETTINGS)
    walltime = re.search(r"walltime=(\d+):(\d+):(\d+)", " ".join(options.l))
    jobs = create_jobs(
        script,
        array_size,
        array_suffix="[]",
        server_suffix=".head",
        name=options.N[0],
        log="".join(options.o),
        time_limit=walltime and int(walltime[1]) * 3600 + int(walltime[2]) * 60 + int(walltime[3]),
        # A real job starts in the user's home directory. For brevity, a script on standard input does not.
        working_directory=str(DIRECTORY) if options.script else ".",
        variables={
            "OMP_NUM_THREADS": resources.get("ompthreads", resources.get("ncpus", "1")),
            # A real PBS does not set this one.
            "PLACEMENT": next((value for value in options.l if value.startswith("place=")), ""),
        },
    )
    start_jobs(jobs, reply=jobs[0]["array_id"])


def run_bsub(arguments):
    script = sys.stdin.read()
    options = parse_options(script, arguments, prefix="#BSUB", value_options=[*"JPRUWmnoq", "gpu"], flag="-x")
    name, _, array_range = options.J[0].partition("[")
    array = re.fullmatch(r"1-([0-9]+)\](%[0-9]+)?", array_range)
    array_size = int(array[1]) if array else 0
    if is_over_limit(array_size):
        sys.exit("Pending job threshold reached.")
    if "nowhere" in options.q:
        sys.exit("nowhere: No such queue. Job not submitted.")
    jobs = create_jobs(script, array_size, name=name, log="".join(options.o))
    start_jobs(jobs, reply=f"Job <{jobs[0]['number']}> is submitted to default queue <normal>.")


def is_over_limit(array_size):
    return len(list_jobs(*UNFINISHED)) + max(array_size, 1) > SETTINGS["submit_limit"]


def create_jobs(script, array_size, array_suffix="", server_suffix="", **attributes):
    """Store the pending jobs of one submission. A job outside an array has `array_size` 0 and index 0."""
    number = 100 + len(list(DIRECTORY.glob("*.sh")))
    (DIRECTORY / f"{number}.sh").write_text(script)
    array_id = f"{number}{array_suffix if array_size else ''}{server_suffix}"
    jobs = []
    for index in range(1, array_size + 1) or [0]:
        job_id = f"{number}[{index}]{server_suffix}" if index else array_id
        job = {"number": number, "index": index, "id": job_id, "array_id": array_id, **attributes}
        update_job(job, state="pending", submit_time=time.time())
        jobs.append(job)
    return jobs


def start_jobs(jobs, reply):
    """Print `reply`, and run `jobs` one at a time in a background process."""
    if SETTINGS["drop_next_reply"]:
        write_json(DIRECTORY / "settings.json", SETTINGS | {"drop_next_reply": False})
    else:
        print(reply, flush=True)
    if SETTINGS["hold_reason"] is None and not os.fork():
        os.closerange(0, 1024)
        for job in jobs:
            run_job(job)


def run_job(job):
    if list_jobs("ended", ids=[job["id"]]):  # cancelled while pending
        return
    outcome_path = DIRECTORY / f"{job['id']}.outcome"
    index = str(job["index"])
    variables = {"PBS_ARRAY_INDEX": index, "LSB_JOBINDEX": index, "OUTCOME_FILE": str(outcome_path)}
    # The log path is relative to the directory of the submit command.
    log_path = Path(re.sub(r"\^array_index\^|%I", index, job["log"] or f"{job['name']}.o"))
    with log_path.open("ab") as log:
        process = subprocess.Popen(
            ["bash", DIRECTORY / f"{job['number']}.sh"],
            stdout=log,
            stderr=log,
            env=os.environ | variables | job.get("variables", {}),
            cwd=job.get("working_directory"),
            start_new_session=True,
        )
    update_job(job, state="running", start_time=time.time(), pid=process.pid)
    try:
        process.wait(job.get("time_limit"))
    except subprocess.TimeoutExpired:
        outcome_path.write_text("timeout")
        with log_path.open("a") as log:
            print(f"=>> PBS: job killed: walltime {job['time_limit'] + 1} exceeded limit {job['time_limit']}", file=log)
        os.killpg(process.pid, signal.SIGKILL)
    outcome = outcome_path.read_text().strip() if outcome_path.exists() else ""
    outcome_path.unlink(missing_ok=True)
    if outcome == "requeued":
        update_job(job, state="pending")
        wait_for_queue_listing()
        run_job(job)
    else:
        state = "purged" if outcome == "purged" else "ended"
        # The output has whole seconds, in which a shorter job would have no duration.
        end_time = max(time.time(), job["start_time"] + 1)
        update_job(job, state=state, end_time=end_time, outcome=outcome, exit_code=process.wait())


def wait_for_queue_listing():
    """Wait until a listing of the queue has started and the next one too, which proves that the first has finished."""

    def count_listings():
        return len(re.findall("qselect|bjobs", (DIRECTORY / "calls").read_text()))

    expected_count = count_listings() + 2
    deadline = time.monotonic() + 30
    while count_listings() < expected_count and time.monotonic() < deadline:
        time.sleep(0.01)


def cancel_jobs(jobs):
    # In reverse, so that killing the running job does not start the next one.
    for job in reversed(jobs):
        if job["state"] == "pending":
            update_job(job, state="ended", end_time=time.time(), outcome="cancelled", exit_code=None)
        else:
            (DIRECTORY / f"{job['id']}.outcome").write_text("cancelled")
            os.killpg(job["pid"], signal.SIGKILL)


def run_qdel(ids):
    error = find_pbs_id_error("qdel", ids, accepts_finished=False)
    cancel_jobs(list_jobs(*UNFINISHED, ids=ids))
    if error:
        exit_with_error(*error)


def run_bkill(ids):
    cancel_jobs(list_jobs(*UNFINISHED, ids=ids) or sys.exit(f"Job <{ids[0]}>: No matching job found"))


def run_qselect(_):
    print(*dict.fromkeys(job["array_id"] for job in list_jobs(*UNFINISHED)), sep="\n")


def run_qstat(arguments):
    ids = [argument for argument in arguments if not argument.startswith("-")]
    if "--version" in arguments:
        print("pbs_version = 23.06.06")
    elif "-Bf" in arguments:
        print(f"Server: {SETTINGS['cluster_name']}\n    server_state = Active\n")
    elif "-Q" in arguments:
        if ids[0] not in PBS_QUEUES:
            exit_with_error(170, f"qstat: Unknown queue {ids[0]}")
    elif "-x" in arguments and not SETTINGS["has_job_history"]:
        exit_with_error(0, f"qstat: PBS is not configured to maintain job history {' '.join(ids)}")
    else:
        print_pbs_jobs(ids or None, has_history="-x" in arguments)
        if error := find_pbs_id_error("qstat", ids, accepts_finished="-x" in arguments):
            exit_with_error(*error)


def find_pbs_id_error(command, ids, accepts_finished):
    """Return the exit status and message for the first of `ids` that is unknown or has finished, if there is one."""
    for job_id in ids:
        if list_jobs(*UNFINISHED, ids=[job_id]):
            continue
        if not (SETTINGS["has_job_history"] and list_jobs("ended", ids=[job_id])):
            return 153, f"{command}: Unknown Job Id {job_id}"
        if not accepts_finished:
            return 35, f"{command}: Job has finished {job_id}"
    return None


def print_pbs_jobs(ids, has_history):
    unfinished_jobs = list_jobs(*UNFINISHED, ids=ids)
    open_ids = {job["array_id"] for job in unfinished_jobs}
    # Ended subjobs are X while their array exists, and F afterwards.
    ended_jobs = list_accounted_jobs(ids) if has_history else list_jobs("ended", ids=open_ids)
    reports = {}
    for job in unfinished_jobs + ended_jobs:
        is_open = job["array_id"] in open_ids
        attributes = {
            "Job_Name": job["name"],
            "Job_Owner": "ada@head",
            "job_state": {"pending": "Q", "running": "R", "ended": "X" if is_open else "F"}[job["state"]],
            "queue": "workq",
            "ctime": time.ctime(job["submit_time"]),
            "Resource_List.ncpus": 1,
            "Resource_List.place": job["variables"]["PLACEMENT"].removeprefix("place=") or "pack",
            "comment": SETTINGS["hold_reason"],
        }
        if job["index"]:
            reports.setdefault(job["array_id"], attributes | {"job_state": "B" if is_open else "F", "array": True})
        reports[job["id"]] = attributes | describe_pbs_execution(job)
    for job_id, attributes in reports.items():
        lines = [f"    {key} = {value}" for key, value in attributes.items() if value is not None]
        print(f"Job Id: {job_id}", *lines, "", sep="\n")


def describe_pbs_execution(job):
    if job["index"] and job["state"] == "ended" and "start_time" not in job:
        # A subjob that was deleted while queued shows the attributes of its array.
        return {"comment": "Subjob finished", "stime": time.ctime(job["submit_time"]), "substate": 92, "Exit_status": 0}
    attributes = {"substate": 91 if job.get("outcome") == "cancelled" else 92}
    if "start_time" in job:
        # These show the request even if the job holds the whole host.
        attributes |= {"stime": time.ctime(job["start_time"]), "exec_host": "cn1/0", "exec_vnode": "(cn1:ncpus=1)"}
    if "start_time" in job and "end_time" in job:
        attributes |= {
            "obittime": time.ctime(job["end_time"]),
            "resources_used.cput": "00:00:01",
            "resources_used.mem": "20480kb",
            "resources_used.walltime": f"00:00:{round(job['end_time'] - job['start_time']):02d}",
            "Exit_status": OUTCOMES[job["outcome"]][0] if job["outcome"] else job["exit_code"],
        }
    return attributes


def run_pbsnodes(_):
    for name, (state, memory) in PBS_NODES.items():
        print(f"{name}\n     Mom = {name}\n     state = {state}\n     resources_available.host = {name}")
        print(f"     resources_available.mem = {memory}\n     resources_available.ncpus = 4\n")


def format_lsf_name(job):
    return f"{job['name']}[{job['index']}]" if job["index"] else job["name"]


def run_bjobs(_):
    for job in list_jobs(*UNFINISHED) or sys.exit("No unfinished job found"):
        status = "PEND" if job["state"] == "pending" else "RUN"
        print(job["number"], job["index"], status, SETTINGS["hold_reason"] or "-", format_lsf_name(job), sep="|")


def run_bacct(arguments):
    print("\nAccounting information about jobs that are:\n  - submitted by all users.")
    for job in list_accounted_jobs(arguments) or sys.exit("No matching job found"):
        status = "exit" if job["outcome"] or job["exit_code"] else "done"
        reason = f"; {OUTCOMES[job['outcome']][1]}" if job["outcome"] else ""
        name = format_lsf_name(job)
        print("-" * 78)
        print(f"\nJob <{job['id']}>, Job Name <{name}>, User <ada>, Status <{status.upper()}>, Queue <normal>")
        print(f"{time.ctime(job['submit_time'])[:19]}: Submitted from host <head>, CWD <$HOME>;")
        if "start_time" in job:
            print(f"{time.ctime(job['start_time'])[:19]}: Dispatched to <4*cn1>;")
        print(f"{time.ctime(job['end_time'])[:19]}: Completed <{status}>{reason}.\n")
        print("     CPU_T     WAIT     TURNAROUND   STATUS     HOG_FACTOR    MEM    SWAP")
        print(f"      1.00        0              1     {status}         0.0007    20M    222M")


def run_bhosts(arguments):
    if unknown_names := set(arguments) - {"-w", "-X", "compute", *LSF_HOSTS}:
        sys.exit(f"{min(unknown_names)}: Bad host name, host group name or cluster name")
    print("HOST_NAME STATUS JL/U MAX NJOBS RUN SSUSP USUSP RSV")
    rows = LSF_HOSTS if "-X" in arguments else {"compute": ("ok", 4)}
    for name, (status, used_slots) in rows.items():
        if name in arguments or LSF_HOSTS.keys().isdisjoint(arguments):
            print(name, status, "-", 4, used_slots, 0, 0, 0, 0)


def run_bqueues(arguments):
    print(f"QUEUE: {arguments[-1]}\n\nUSERS: all\nHOSTS:  {SETTINGS['queue_hosts']}")


def run_lsid(_):
    print(
        f"IBM Spectrum LSF Standard 10.1.0.14\n\nMy cluster name is {SETTINGS['cluster_name']}\nMy master name is lsf1"
    )


def run_lshosts(_):
    print("HOST_NAME type model cpuf ncpus maxmem maxswp server RESOURCES")
    for name in LSF_HOSTS:
        print(f"{name} X86_64 Intel_EM64T 60.0 4 7.{name[-1]}G 4G Yes ()")


def main():
    command, *arguments = sys.argv[1:]
    log_call(command)
    globals()[f"run_{command}"](arguments)
