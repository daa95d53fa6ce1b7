# The functions that a JUBE work package's script calls. They require bash and run with -e.
# Names start with _, so that they do not collide with the user's exported variables.

# The commands' changes to the environment are recorded, as shell code, in a private file beside the task directory.
_jube_locate_environment() { _environment_file=${PWD%/*}/environment; }

_jube_record_environment() (
    umask 077
    printf '%s\n' "$1" >>"$_environment_file"
)

# _jube_start WORK_DIRECTORY [PARENT_ENVIRONMENT_FILE]...
# Discard the environment of an earlier attempt, and inherit those of the parents.
_jube_start() {
    _jube_locate_environment
    [ ! -e "$_environment_file" ] || rm -- "$_environment_file"
    for _file in "${@:2}"; do
        [ ! -e "$_file" ] || _jube_record_environment ". ${_file@Q}"
    done
    _jube_resume "$1"
}

# _jube_resume WORK_DIRECTORY
_jube_resume() {
    _jube_locate_environment
    [ -d "$1" ] || mkdir -p "$1"
    cd "$1"
    [ ! -e "$_environment_file" ] || . "$_environment_file"
}

# _jube_exec STDOUT STDERR DIRECTORY COMMAND
# Replace the shell with COMMAND. This is for a last command, whose environment nothing inherits.
_jube_exec() {
    [ -d "$3" ] || mkdir -p "$3"
    exec >>"$1" 2>>"$2"
    cd "$3"
    exec "$JUBE_EXEC_SHELL" -c "$4"
}

# _jube_run STDOUT STDERR DIRECTORY COMMAND [DONE_FILE [ERROR_FILE]]
# Run COMMAND and adopt its environment, which it writes to descriptor 7, followed by an empty entry. With DONE_FILE,
# then wait until either file exists or all background processes of COMMAND have exited and so closed descriptor 8.
_jube_run() {
    local _entry _name _changes= _pipe _is_complete=
    local -A _seen=()
    exec {_pipe}< <(_jube_exec "$1" "$2" "$3" "{ :; $4
} ${5:+8>&7} 7>&- && /usr/bin/env -0 >&7 && printf '\\0' >&7" 7>&1)
    while IFS= read -r -d '' -u "$_pipe" _entry; do
        [ -n "$_entry" ] || { _is_complete=1 && break; }
        _name=${_entry%%=*} _seen[${_entry%%=*}]=1
        case $_name in
        _ | PWD | OLDPWD | SHLVL | SHELLOPTS | BASHOPTS) ;;
        BASH_FUNC_*%%) _name=${_name:10:-2} && _changes+="$_name${_entry#*=}"$'\n'"export -f $_name"$'\n' ;;
        *[!A-Za-z0-9_]* | [0-9]*) ;;
        *) [ "${!_name+=}${!_name}" = "=${_entry#*=}" ] || _changes+="export ${_entry@Q}"$'\n' ;;
        esac
    done
    wait $!
    # Only a complete listing shows which variables the command has unset.
    if [ -n "$_is_complete" ]; then
        for _name in $(compgen -e); do
            [[ ${_seen[$_name]} || $_name = @(_|OLDPWD) ]] || _changes+="unset $_name"$'\n'
        done
    fi
    eval "$_changes"
    [ -z "$_changes" ] || _jube_record_environment "$_changes"
    while [[ $5 && ! -e $5 && ! -e ${6:-$5} ]]; do
        # An exit status above 128 is the timeout; any other failure is the end of the pipe.
        read -r -t 0.05 -u "$_pipe" _entry || [ $? -gt 128 ] || break
    done
    exec {_pipe}<&-
}

# _jube_log_command LOG DIRECTORY COMMAND
# Append COMMAND to LOG, which is a script that repeats the commands so far.
_jube_log_command() {
    [ -s "$1" ] || { mkdir -p -- "${1%/*}" && printf '#!%s\n\n' "$JUBE_EXEC_SHELL" >"$1"; }
    printf 'cd %s\n%s\n' "${2@Q}" "$3" >>"$1"
}

# _jube_save_offset FILE
_jube_save_offset() {
    _saved_offset=0
    [ ! -f "$1" ] || _saved_offset=$(wc -c <"$1")
}

# _jube_copy_from_offset FILE COPY
# Copy what was appended to FILE since _jube_save_offset. Its last megabyte suffices for a scheduler's response.
_jube_copy_from_offset() {
    { [ ! -f "$1" ] || tail -c "+$((_saved_offset + 1))" -- "$1"; } | tail -c 1000000 >"$2"
}

# _jube_stage_files copy|link BASE SOURCE_DIRECTORY GLOB TARGET_DIRECTORY NAME
# GLOB is relative to SOURCE_DIRECTORY, which is relative to BASE. An empty NAME keeps each file's name.
_jube_stage_files() {
    local IFS= _base=$2/ _pattern=$4 _source _target
    [[ $_pattern = /* || ! $3 ]] || _pattern=$3/$_pattern
    [[ $_pattern != /* ]] || _base=
    for _source in "$_base"$_pattern; do
        while [[ $_source = ?*/ || $_source = ?*/. ]]; do _source=${_source%/*}; done
        [ -e "$_source" ] || { echo "cannot $1 $_source: no such file" >&2 && return 1; }
        _target=$5/${6:-${_source##*/}}
        [ -d "${_target%/*}" ] || mkdir -p -- "${_target%/*}"
        # Copying onto a symbolic link would overwrite the file that it points to.
        [ ! -L "$_target" ] || [ "$1" = link ] || rm -- "$_target"
        if [ "$1" = link ]; then
            # Another work package with the same work_dir may have created the link.
            [ "$_source" -ef "$_target" ] || ln -sfn -- "$_source" "$_target"
        elif [ -d "$_source" ]; then
            cp -Rfp -- "$_source/." "$_target"
        else
            cp -fp -- "$_source" "$_target"
        fi
    done
}

# _jube_substitute INPUT OUTPUT w|a [SEARCH REPLACEMENT]...
_jube_substitute() {
    local _text _output=$2 _mode=$3
    [ -r "$1" ] || { echo "cannot substitute in $1: no such file" >&2 && return 1; }
    ! IFS= read -r -d '' _text <"$1" || { echo "cannot substitute in $1: not a text file" >&2 && return 1; }
    # Writing to a symbolic link would overwrite the file that it points to.
    [[ ! -L $_output || $_mode = a ]] || rm -- "$_output"
    # The copy gives a new OUTPUT the execute permission of INPUT.
    [[ -e $_output || ! -x $1 ]] || cp -- "$1" "$_output"
    for ((_index = 4; _index < $#; _index += 2)); do
        _text=${_text//"${@:_index:1}"/"${@:_index+1:1}"}
    done
    if [ "$_mode" = a ]; then printf %s "$_text" >>"$_output"; else printf %s "$_text" >"$_output"; fi
}
