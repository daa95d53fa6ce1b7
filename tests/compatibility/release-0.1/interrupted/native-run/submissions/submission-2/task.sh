# Every job script reads this, and then its tasks: a line for each, which calls `task`. It is plain POSIX shell.
# Its own variables begin with _, which no parameter does.

_now() { _time=${EPOCHREALTIME:-$(date +%s.%N)}; }
_forget() { : >"$_folder/stdout" 2>"$_folder/stderr"; }
_start() (
    exec </dev/null >>"$_folder/stdout" 2>>"$_folder/stderr"
    cd "$_folder" || exit
    [ $# = 0 ] || export "$@" || exit
    if [ "$_script" = - ]; then
        set -e
        _own
    elif [ -n "$_timer" ]; then
        exec $_limited "$_timer" -f 'peak %M' -a -o "$_record" "$_shell" -e "$_run/$_script"
    else
        exec $_limited "$_shell" -e "$_run/$_script"
    fi
)

# task NUMBER FOLDER SCRIPT WARM-UPS SECONDS VARIABLE=VALUE...
# A user's script gets a shell of its own. The script - is the function `_own`, whose lines corehours wrote.
task() {
    _record=$_home/$1.record _folder=$2 _script=$3 _warmups=$4 _seconds=$5 _status=0
    shift 5
    if [ -n "$_allotted" ]; then
        # After a requeue, go on from where the job stopped; and begin only what there is time for.
        ! grep -qs '^status ' "$_record" || return 0
        [ $(($(date +%s) - _began + _seconds)) -le "$_allotted" ] || exit "$_worst"
    fi
    [ ! -e "$_record" ] || _forget
    _limited=
    [ -z "$_allotted" ] || [ "$_seconds" = 0 ] || ! command -v timeout >/dev/null || _limited="timeout -k 5 $_seconds"
    _now
    printf '%s %s\n' began "$_time" host "$_host" cpu "$_cpu" kernel "$_kernel" modules "$LOADEDMODULES" >"$_record"
    while [ "$_warmups" -gt 0 ] && [ "$_status" = 0 ]; do
        _start "$@"
        _status=$? _warmups=$((_warmups - 1))
        [ "$_status" != 0 ] || _forget
    done
    {
        _now
        echo "started $_time"
        times
        if [ "$_status" = 0 ]; then
            _start "$@"
            _status=$?
        fi
        _now
        times
        printf '%s %s\n' ended "$_time" status "$_status"
    } >>"$_record"
    [ "$_status" = 0 ] || _worst=$_status
}

_host=${SLURMD_NODENAME:-${HOSTNAME:-$(uname -n)}} _cpu= _worst=0
{ read -r _kernel </proc/sys/kernel/osrelease; } 2>/dev/null || _kernel=$(uname -r)
[ ! -r /proc/cpuinfo ] || while IFS=: read -r _key _value && [ -n "$_key" ]; do
    case $_key in "model name"* | "CPU part"* | cpu[!a-z\ ]*) _cpu=$_value && break ;; esac
done </proc/cpuinfo
