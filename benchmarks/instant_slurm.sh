#!/bin/sh
# A fake Slurm that runs each job synchronously, so that timings exclude queue waits. This script is installed under
# the name of each Slurm command, beside a file `nodes` that holds the output of sinfo.
case ${0##*/} in
sinfo) cat "${0%/*}/nodes" ;;
sacct) echo 'Slurm accounting storage is disabled' >&2 && exit 1 ;;
sbatch)
    task_count=1
    for argument; do
        case $argument in --array=1-*) task_count=${argument#*1-} ;; esac
    done
    job_script=$argument
    # An array range can end in %N, its concurrency limit.
    for task_id in $(seq "${task_count%\%*}"); do
        SLURM_ARRAY_TASK_ID=$task_id sh "$job_script" >/dev/null 2>&1
    done
    echo $$
    ;;
esac
