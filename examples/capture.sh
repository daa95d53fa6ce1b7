#!/bin/bash
# Runs a small workload, with its share of waste, on a fresh Slurm lab, and saves its accounting as sacct.txt.
# Needs root, and takes about four minutes.
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
lab=$here/../lab/slurm
export SLURM_LAB_DIR=/tmp/corehours-example
trap '"$lab" down' EXIT
eval "$("$lab" up)"
cd /tmp

# submit USER NAME SCRIPT OPTION...
submit() { "$lab" exec -u "$1" sbatch --quiet --output=/dev/null --time=10 --job-name="$2" --wrap="$3" "${@:4}"; }
# solver SECONDS MIB: hold some memory and keep one core busy.
solver() { echo "perl -e '\$held = 1 x ($2 * 2**19); 1 while time < \$^T + $1'"; }

submit ada ocean-model "$(solver 150 300)" -A climate -c 4 --mem=1G
submit ada regrid "$(solver 75 200)" -A climate --mem=7G
submit ada spin-up 'srun sleep 600' -A climate -N 2 --exclusive --time=1
submit grace relax 'sleep 40; exit 1' -A materials -c 2 --array=1-6
submit grace train 'sleep 900' -A materials -p gpu --gres=gpu:2 -c 4 --exclusive
submit grace phonons 'srun sleep 45' -A materials -p gpu -N 1 -n 4
sleep 80
submit grace anneal "$(solver 60 300)" -A materials
sleep 75
scancel --name=train
sleep 10

TZ=UTC sacct --allusers --duplicates --parsable2 --starttime=now-1hour \
    --format=JobID,JobName,User,Account,Partition,State,ExitCode,Submit,Start,End,Elapsed,Timelimit,NCPUS,ReqCPUS,NNodes,NTasks,NodeList,TotalCPU,MaxRSS,AveRSS,ReqTRES,AllocTRES \
    >"$here/sacct.txt"
