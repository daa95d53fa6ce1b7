# What a JUBE work package's script calls. It needs bash, and runs with -e.

# The changes to the environment so far are in a private file beside each work folder.
_locate() { _changes=${PWD%/*}/environment; }

# _begin FOLDER PARENT...: an earlier try's changes do not count, and those of the parents do.
_begin() {
    _locate
    [ ! -e "$_changes" ] || rm -- "$_changes"
    for _file in "${@:2}"; do
        [ ! -e "$_file" ] || _keep ". ${_file@Q}"
    done
    _go_on "$1"
}

_go_on() {
    _locate
    [ -d "$1" ] || mkdir -p "$1"
    cd "$1"
    [ ! -e "$_changes" ] || . "$_changes"
}

_keep() (
    umask 077
    printf '%s\n' "$1" >>"$_changes"
)

# _last STDOUT STDERR FOLDER COMMAND: no later command needs its environment.
_last() {
    [ -d "$3" ] || mkdir -p "$3"
    exec >>"$1" 2>>"$2"
    cd "$3"
    exec "$JUBE_EXEC_SHELL" -c "$4"
}

# _do STDOUT STDERR FOLDER COMMAND [FILE]...: then take over what it has exported. With FILEs, also wait until one is
# there or all that the command left running have ended.
_do() {
    local _entry _name _change= _pipe _is_whole=
    local -A _seen=()
    exec {_pipe}< <(_last "$1" "$2" "$3" "{ :; $4
} ${5:+8>&7} 7>&- && /usr/bin/env -0 >&7 && printf '\\0' >&7" 7>&1)
    while IFS= read -r -d '' -u "$_pipe" _entry; do
        [ -n "$_entry" ] || { _is_whole=1 && break; }
        _name=${_entry%%=*} _seen[${_entry%%=*}]=1
        case $_name in
        _ | PWD | OLDPWD | SHLVL | SHELLOPTS | BASHOPTS) ;;
        BASH_FUNC_*%%) _name=${_name:10:-2} && _change+="$_name${_entry#*=}"$'\n'"export -f $_name"$'\n' ;;
        *[!A-Za-z0-9_]* | [0-9]*) ;;
        *) [ "${!_name+=}${!_name}" = "=${_entry#*=}" ] || _change+="export ${_entry@Q}"$'\n' ;;
        esac
    done
    wait $!
    if [ -n "$_is_whole" ]; then
        for _name in $(compgen -e); do
            [[ ${_seen[$_name]} || $_name = @(_|OLDPWD) ]] || _change+="unset $_name"$'\n'
        done
    fi
    eval "$_change"
    [ -z "$_change" ] || _keep "$_change"
    while [[ $5 && ! -e $5 && ! -e ${6:-$5} ]]; do
        read -r -t 0.05 -u "$_pipe" _entry || [ $? -gt 128 ] || break
    done
    exec {_pipe}<&-
}

# _note LOG FOLDER COMMAND: the log is a script of the commands so far.
_note() {
    [ -s "$1" ] || { mkdir -p -- "${1%/*}" && printf '#!%s\n\n' "$JUBE_EXEC_SHELL" >"$1"; }
    printf 'cd %s\n%s\n' "${2@Q}" "$3" >>"$1"
}

_mark() {
    _mark=0
    [ ! -f "$1" ] || _mark=$(wc -c <"$1")
}

# _since_mark FILE COPY: the end of what has come since is enough for a scheduler's reply.
_since_mark() {
    { [ ! -f "$1" ] || tail -c "+$((_mark + 1))" -- "$1"; } | tail -c 1000000 >"$2"
}

# _place copy|link BASE FOLDER PATTERN TARGET-FOLDER NAME: each of the first three paths is within the one before.
_place() {
    local IFS= _base=$2/ _pattern=$4 _source _target
    [[ $_pattern = /* || ! $3 ]] || _pattern=$3/$_pattern
    [[ $_pattern != /* ]] || _base=
    for _source in "$_base"$_pattern; do
        while [[ $_source = ?*/ || $_source = ?*/. ]]; do _source=${_source%/*}; done
        [ -e "$_source" ] || { echo "cannot $1 $_source: there is no such file" >&2 && return 1; }
        _target=$5/${6:-${_source##*/}}
        [ -d "${_target%/*}" ] || mkdir -p -- "${_target%/*}"
        # A link must not carry a copy into the file that it came from.
        [ ! -L "$_target" ] || [ "$1" = link ] || rm -- "$_target"
        if [ "$1" = link ]; then
            # Packages that share a work_dir find it there already.
            [ "$_source" -ef "$_target" ] || ln -sfn -- "$_source" "$_target"
        elif [ -d "$_source" ]; then
            cp -Rfp -- "$_source/." "$_target"
        else
            cp -fp -- "$_source" "$_target"
        fi
    done
}

# _substitute IN OUT w|a [SOURCE REPLACEMENT]...
_substitute() {
    local _text _out=$2 _mode=$3
    [ -r "$1" ] || { echo "cannot substitute in $1: there is no such file" >&2 && return 1; }
    ! IFS= read -r -d '' _text <"$1" || { echo "cannot substitute in $1: it is not text" >&2 && return 1; }
    # A link must not carry the result into the file that it came from.
    [[ ! -L $_out || $_mode = a ]] || rm -- "$_out"
    [[ -e $_out || ! -x $1 ]] || cp -- "$1" "$_out"
    for ((_index = 4; _index < $#; _index += 2)); do
        _text=${_text//"${@:_index:1}"/"${@:_index+1:1}"}
    done
    if [ "$_mode" = a ]; then printf %s "$_text" >>"$_out"; else printf %s "$_text" >"$_out"; fi
}
