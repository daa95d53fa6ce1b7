# Run one synthetic job in its case directory, save its counters, and print their totals as the case's metrics.
start_time=$(date +%s.%N)
run_directory=${0%/*}
trap 'rm -rf scratch' EXIT
rm -rf scratch # of an attempt that the scheduler requeued
mkdir -p scratch "$run_directory/measured"
set -- "$BUILD_DIR/$PROGRAM" "$run_directory/kernels/case-$CASE" "$ranks" "$start_time"

# The last line of stderr becomes the reason of the failure, and that of an MPI launcher is often a row of dashes.
fail_launch() {
    status=$?
    echo "the MPI job failed; see corehours bench log --case $CASE" >&2
    exit $status
}

# A scheduler's default launcher may lack the PMI of this MPI library, whereas the library's own mpirun fits it.
if [ "$PROGRAM" = synthetic-mpi ] && [ "$LAUNCHER_SOURCE" = default ] && command -v mpirun >/dev/null; then
    LAUNCHER=
fi

if [ "$PROGRAM" = synthetic-mpi ] && [ -z "$LAUNCHER" ]; then
    # Open MPI would bind the ranks of concurrent jobs to the same cores.
    OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_rmaps_base_oversubscribe=1 mpirun -np "$ranks" "$@" || fail_launch
elif [ "$PROGRAM" = synthetic-mpi ]; then
    $LAUNCHER "$@" || fail_launch
elif [ "$NODES" -gt 1 ]; then
    ${LAUNCHER:?a job on several nodes needs a launcher} sh -c "exec \"\$@\" \"$RANK_EXPRESSION\"" sh "$@"
else
    "$@"
fi

counters=scratch/counters
{
    echo rank,node,start,end,kernel,count,bytes,cpu_time,memory
    find scratch -name 'rank-*.csv' -exec cat {} +
} >$counters
LC_ALL=C awk -F , -v expected_count="$ranks" '
    NR == 1 { next }
    $5 == "start" { rank_count++ }
    $9 > peak[$1] { memory += $9 - peak[$1]; peak[$1] = $9 }
    { cpu_time += $8; count[$5] += $6; kib[$5] += $7 / 1024; seconds[$5] += $4 - $3 }
    END {
        if (rank_count != expected_count) {
            printf "the launcher started %d of %d ranks\n", rank_count, expected_count >"/dev/stderr"
            exit 1
        }
        printf "cpu_time %.6f\nmemory %.0f\nflops %.0f\n", cpu_time, memory, count["cpu"]
        printf "kb_read %.3f\nkb_write %.3f\nn_mkdir %.0f\n", kib["read"], kib["write"], count["mkdir"]
        printf "kb_collective %.3f\n", kib["mpi-collective"] / rank_count
        printf "kb_pairwise %.3f\n", kib["mpi-pairwise"] / rank_count
        printf "io_time %.6f\n", seconds["read"] + seconds["write"] + seconds["mkdir"]
    }' $counters
mv $counters "$run_directory/measured/case-$CASE.counters"
