# Every job script sources this file and then its task file, which calls run_task once per task. POSIX shell only.
# Internal names begin with _, which no parameter name does. The keys of a record file are a stored format.

_read_clock() { _time=${EPOCHREALTIME:-$(date +%s.%N)}; }
_clear_output() { : >"$_task_directory/stdout" 2>"$_task_directory/stderr"; }
# The probe file is left empty, so that each write to it needs a new block.
_has_free_space() { echo >>"$_submission/$_host.probe" && : >"$_submission/$_host.probe"; }
_run_script() (
    exec </dev/null >>"$_task_directory/stdout" 2>>"$_task_directory/stderr"
    cd "$_task_directory" || exit
    [ $# = 0 ] || export "$@" || exit
    if [ "$_script" = - ]; then
        set -e
        _run_inline_script
    elif [ -n "$_time_command" ]; then
        exec $_timeout_command "$_time_command" -f 'peak %M' -a -o "$_record" "$_shell" -e "$_run/$_script"
    else
        exec $_timeout_command "$_shell" -e "$_run/$_script"
    fi
)

# run_task TASK_ID DIRECTORY SCRIPT WARMUP_COUNT TIME_LIMIT VARIABLE=VALUE...
# A user's script runs in a new shell. The SCRIPT - selects _run_inline_script, which corehours generated.
run_task() {
    _record=$_submission/$1.record _task_directory=$2 _script=$3 _warmup_count=$4 _time_limit=$5 _status=0
    shift 5
    _timeout_command=
    if [ -n "$_job_time_limit" ]; then
        # The job is packed. Skip a task that finished before a requeue, and stop if this one would not fit.
        ! grep -qs '^status ' "$_record" || return 0
        [ $(($(date +%s) - _job_start_time + _time_limit)) -le "$_job_time_limit" ] || exit "$_job_status"
        [ "$_time_limit" = 0 ] || ! command -v timeout >/dev/null || _timeout_command="timeout -k 5 $_time_limit"
    fi
    [ ! -e "$_record" ] || _clear_output
    _read_clock
    # A task without a record counts as not started, so it must not run: it would run again on resume.
    printf '%s %s\n' began "$_time" host "$_host" cpu "$_cpu" kernel "$_kernel" modules "$LOADEDMODULES" >"$_record" ||
        { rm -f "$_record"; exit 1; }
    while [ "$_warmup_count" -gt 0 ] && [ "$_status" = 0 ]; do
        _run_script "$@"
        _status=$? _warmup_count=$((_warmup_count - 1))
        [ "$_status" != 0 ] || _clear_output
    done
    {
        _read_clock
        echo "started $_time"
        times
        if [ "$_status" = 0 ]; then
            _run_script "$@"
            _status=$?
        fi
        _read_clock
        times
        _has_free_space || echo "disk full"
        printf '%s %s\n' ended "$_time" status "$_status"
    } >>"$_record"
    [ "$_status" = 0 ] || _job_status=$_status
}

_host=${SLURMD_NODENAME:-${HOSTNAME:-$(uname -n)}} _cpu= _job_status=0
{ read -r _kernel </proc/sys/kernel/osrelease; } 2>/dev/null || _kernel=$(uname -r)
[ ! -r /proc/cpuinfo ] || while IFS=: read -r _key _value && [ -n "$_key" ]; do
    case $_key in "model name"* | "CPU part"* | cpu[!a-z\ ]*) _cpu=$_value && break ;; esac
done </proc/cpuinfo
