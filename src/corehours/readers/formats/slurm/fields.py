"""sacct's field names, in lower case, and the patterns of their values."""

import re

# fmt: off
# The fields that `records` and `steps` read.
USED_FIELDS = frozenset({
    "account", "alloccpus", "allocgres", "allocnodes", "alloctres", "averss", "cluster", "cputime", "cputimeraw",
    "elapsed", "elapsedraw", "end", "exitcode", "group", "jobid", "jobidraw", "jobname", "maxrss", "maxvmsize", "ncpus",
    "nnodes", "nodelist", "ntasks", "partition", "reqcpus", "reqmem", "reqnodes", "reqtres", "start", "state", "stderr",
    "stdout", "submit", "systemcpu", "timelimit", "timelimitraw", "totalcpu", "tresusageinave", "tresusageintot",
    "user", "usercpu",
    "consumedenergy", "consumedenergyraw", "eligible", "qos",
})
# These are read too, but most of their values are of no use, so a truncated one needs no warning.
_NOTE_FIELDS = frozenset({"admincomment", "comment", "reason"})
ALL_FIELDS = USED_FIELDS | _NOTE_FIELDS | {
    "associd", "avecpu", "avecpufreq", "avediskread", "avediskwrite", "avepages", "avevmsize",
    "blockid", "constraints", "container", "dbindex",
    "derivedexitcode", "extra", "failednode", "flags", "gid", "layout", "licenses", "maxdiskread",
    "maxdiskreadnode", "maxdiskreadtask", "maxdiskwrite", "maxdiskwritenode", "maxdiskwritetask", "maxpages",
    "maxpagesnode", "maxpagestask", "maxrssnode", "maxrsstask", "maxvmsizenode", "maxvmsizetask", "mcslabel", "mincpu",
    "mincpunode", "mincputask", "planned", "plannedcpu", "plannedcpuraw", "priority", "qosraw", "qosreq",
    "reqcpufreq", "reqcpufreqgov", "reqcpufreqmax", "reqcpufreqmin", "reqgres", "reqreservation",
    "reservation", "reservationid", "reserved", "restarts", "resvcpu", "resvcpuraw", "segmentsize", "sluid", "stdin",
    "submitline", "suspended", "systemcomment", "tresusageinmax", "tresusageinmaxnode", "tresusageinmaxtask",
    "tresusageinmin", "tresusageinminnode", "tresusageinmintask", "tresusageoutave", "tresusageoutmax",
    "tresusageoutmaxnode", "tresusageoutmaxtask", "tresusageoutmin", "tresusageoutminnode", "tresusageoutmintask",
    "tresusageouttot", "uid", "wckey", "wckeyid", "workdir",
    "avepids", "billing", "billingraw", "exclusive", "maxpids", "maxpidsnode", "maxpidstask", "originalsluid",
    "oversubscribe", "slurmrc",
}
# The fields that may contain any character, including the delimiter and newlines.
FREE_TEXT_FIELDS = frozenset({
    "jobname", "admincomment", "comment", "constraints", "container", "extra", "stderr", "stdin", "stdout",
    "submitline", "systemcomment", "wckey", "workdir",
})
_QUANTITY_FIELDS = (
    "ncpus", "alloccpus", "reqcpus", "nnodes", "allocnodes", "reqnodes", "ntasks", "elapsedraw", "cputimeraw",
    "timelimitraw", "uid", "gid", "priority", "reqmem", "maxrss", "averss", "maxvmsize", "consumedenergy",
    "consumedenergyraw",
)
# fmt: on
ID_FIELDS = ("jobid", "jobidraw")
JOB_ONLY_FIELDS = ("user", "group", "partition", "reqtres", "qos", "uid")
# Every job has a time limit. Since Slurm 25.05, so has a step that was started with `srun --time`.
TIME_LIMIT_FIELDS = ("timelimit", "timelimitraw")
STEP_ONLY_FIELDS = ("maxrss", "averss", "maxvmsize", "ntasks", "tresusageintot")
DURATION_FIELDS = ("elapsed", "totalcpu", "usercpu", "systemcpu", "cputime", "timelimit")
# Maps a field to the one that makes it redundant. If a file has both, only the latter is read.
_SUPERSEDED_BY = {
    "jobidraw": "jobid",
    "ncpus": "alloccpus",
    "allocnodes": "nnodes",
    "usercpu": "totalcpu",
    "systemcpu": "totalcpu",
    "elapsed": "elapsedraw",
    "timelimit": "timelimitraw",
    "cputime": "cputimeraw",
    "tresusageinave": "tresusageintot",
    "consumedenergy": "consumedenergyraw",
    "uid": "user",
}
# The readers' working columns. A spreadsheet may add a field with such a name, which is then renamed.
RESERVED_COLUMNS = frozenset({"position", "is_valid", "job_id", "step", "is_step", "cut_id", "line", "cell_width"})

# What sacct and scontrol print for a missing value.
NULL_VALUES = (
    "None assigned",
    "Unknown",
    "unknown",
    "None",
    "(null)",
    "N/A",
    "UNLIMITED",
    "Partition_Limit",
    "INVALID",
)

# A spreadsheet may turn `12.0` into `12,0`, and a fixed-width table ends a truncated value with `+`.
ID_PATTERN = r"[0-9]+(?:_(?:[0-9]+|\[[-0-9,:%.xA-Fa-f]*\]?)?|\+[0-9]+)?(?:[.,][0-9A-Za-z_.+]*)?\+?"
STATE_PATTERN = r"[A-Z_]+(?: by [-\w.@$\\]+?)?\+?"
DURATION_PATTERN = r"(?:[0-9]+-)?[0-9]+:[0-9:.]+"

_NULL_PATTERN = "|".join(map(re.escape, NULL_VALUES))
# A Unicode `\w` has so many states that, repeated for each field, it would push the search off the DFA.
_WORD = "0-9A-Za-z_"
# Only certain keys can continue a TRES list. That separates two adjacent lists when the delimiter is a comma.
_TRES_PATTERN = (
    rf"(?:billing=[0-9.]+,)?[{_WORD}/:.-]+=[{_WORD}:.-]+"
    rf"(?:,(?:mem|node|energy|vmem|pages|pids|[{_WORD}]+/[{_WORD}:.@-]+)=[{_WORD}:.-]+)*"
)
_HOST_RANGE_PATTERN = rf"(?:[{_WORD}.-]|\[[0-9,-]+\])+"
_VALUE_PATTERNS = {
    **dict.fromkeys(ID_FIELDS, rf"[0-9][{_WORD}.+]*(?:\[[-0-9,:%.]*\])?"),
    **dict.fromkeys(("submit", "eligible", "start", "end"), r"[0-9][-0-9:./+A-Za-z ]*?"),
    **dict.fromkeys((*DURATION_FIELDS, "suspended"), DURATION_PATTERN),
    **dict.fromkeys(("exitcode", "derivedexitcode"), "[0-9]+:[0-9:]+"),
    **dict.fromkeys(_QUANTITY_FIELDS, r"[0-9][0-9.]*[A-Za-z?]{0,2}"),
    **{name: _TRES_PATTERN for name in ALL_FIELDS if "tres" in name},
    "state": STATE_PATTERN,
    "nodelist": f"{_HOST_RANGE_PATTERN}(?:,{_HOST_RANGE_PATTERN})*?",
}
# sacct prints these for every job and step. An empty match for one would end free text at a shell's `||`.
_NEVER_EMPTY_FIELDS = frozenset({"jobid", "state", "elapsed", "elapsedraw", "suspended"})
# The numbers, times and lists, of which a truncated value would be a wrong value.
TYPED_FIELDS = frozenset(_VALUE_PATTERNS) - {"state", *ID_FIELDS}


def select_needed_fields(field_names: tuple[str, ...]) -> list[str]:
    """Return those of `field_names` that fill a job column or distinguish jobs from steps."""
    path_inputs = ("jobidraw", "workdir") if "stdout" in field_names or "stderr" in field_names else ()
    return [
        name
        for name in field_names
        if name in path_inputs
        or name in _NOTE_FIELDS
        or ((name in USED_FIELDS or name in JOB_ONLY_FIELDS) and _SUPERSEDED_BY.get(name) not in field_names)
    ]


def resolve_field_name(title: str) -> str:
    """Return the field name for the header cell `title`, which a narrow table column may have truncated."""
    name = re.sub(r"[\s_]", "", title).lower()
    if name in ALL_FIELDS or len(name) <= 3:
        return name
    candidates = sorted((field for field in ALL_FIELDS if field.startswith(name.rstrip("+"))), key=len)
    if candidates and all(candidate.startswith(candidates[0]) for candidate in candidates):
        return candidates[0]
    return name


def has_value_pattern(field_name: str) -> bool:
    return field_name in _VALUE_PATTERNS


def build_cell_pattern(field_name: str, delimiter: str, *, allow_empty: bool = True) -> str:
    """Return a pattern for a value of `field_name`. Only a typed value may contain `delimiter`."""
    optional = "?" if allow_empty and field_name not in _NEVER_EMPTY_FIELDS else ""
    if "tres" in field_name and field_name in _VALUE_PATTERNS and delimiter != ",":
        # The keys need no check, so a list may have those of any Slurm version.
        return rf"(?:[{_WORD}/:.-]+=[^\n{escape_pattern(delimiter[0])}]*|{_NULL_PATTERN}){optional}"
    if field_name in _VALUE_PATTERNS:
        return f"(?:{_VALUE_PATTERNS[field_name]}|{_NULL_PATTERN}){optional}"
    newline = "" if field_name in FREE_TEXT_FIELDS else r"\n"
    return f"[^{newline}{escape_pattern(delimiter[0])}]{'*' if optional else '+'}"


def escape_pattern(text: str) -> str:
    """Escape `text` for a Polars regular expression, also for use inside a character class."""
    return "".join(rf"\x{ord(char):02x}" if char.isascii() else char for char in text)
