"""Parsers for Slurm's value formats. Each takes a column of text, and returns null for an invalid value."""

import polars as pl

from corehours.model.schema import JOB_STATES
from corehours.readers.values import TEXT, evaluate_expression

_STATE_BY_NAME = {state.upper(): state for state in JOB_STATES} | {
    "BOOT_FAIL": "node_fail",
    "DEADLINE": "timeout",
    "REVOKED": "cancelled",
    "RESIZING": "requeued",
    "SUSPENDED": "running",
    # Slurm prints these flags instead of the base state.
    **dict.fromkeys(["COMPLETING", "CONFIGURING", "SIGNALING", "STAGE_OUT", "STOPPED"], "running"),
    **dict.fromkeys(["EXPEDITING", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"], "pending"),
}
_SUFFIX_MULTIPLIERS = {suffix: 1024.0**power for power, suffix in enumerate("KMGTP", 1)}
_MEMORY_PER_CORE_FLAG = 2**31 * 2**20  # in bytes; old versions leave this flag bit in ReqMem's number of MiB
_GPU_PLUGIN_ID = int.from_bytes(b"gpu", "little")  # some old versions print this number instead of "gpu"


def parse_state(text: pl.Series) -> pl.Series:
    """Parse the first word of State, as in `CANCELLED by ada`, as a job state."""
    names = (None if value is None else value.strip().partition(" ")[0].upper() for value in text)
    return pl.Series([_lookup_state(name) if name else None for name in names], dtype=pl.String)


def _lookup_state(name: str) -> str:
    """Return the job state for Slurm's state `name`. A truncated name counts if all its completions agree."""
    if not name.endswith("+"):
        return _STATE_BY_NAME.get(name, "unknown")
    candidates = {state for full_name, state in _STATE_BY_NAME.items() if full_name.startswith(name[:-1])}
    return candidates.pop() if len(candidates) == 1 else "unknown"


def parse_quantity(text: pl.Series) -> pl.Series:
    """Parse a size or a count with an optional binary suffix, such as `1.50G`, `2K` or `512`."""
    number = TEXT.str.strip_chars_end("KMGTP").cast(pl.Float64, strict=False)
    for suffix in _SUFFIX_MULTIPLIERS.keys() & set(text.str.tail(1).unique()):
        number *= pl.when(TEXT.str.ends_with(suffix)).then(_SUFFIX_MULTIPLIERS[suffix]).otherwise(1.0)
    non_negative = number.round().cast(pl.UInt64, strict=False)
    return evaluate_expression(text, non_negative.cast(pl.Int64, strict=False))


def parse_duration(text: pl.Series) -> pl.Series:
    """Parse `[DD-][HH:]MM:SS[.mmm]` as seconds."""
    is_duration = TEXT.str.contains(r"^(?:[0-9]{1,9}-)?[0-9]{1,6}(?::[0-9]{2}){1,2}(?:\.[0-9]+)?$")
    digits, dash_index, hhmmss = pl.col("digits"), pl.col("dash_index"), pl.col("hhmmss")
    colon_count = TEXT.str.len_bytes() - digits.str.len_bytes()
    # Without its colons, the time is one decimal number. It counts 100 seconds per minute, which is 40 too many,
    # and 100 minutes per hour, which is 2400 seconds too many.
    hhmm = (hhmmss // 100).cast(pl.Int64)
    seconds = hhmmss - hhmm * 40 - pl.when(colon_count == 2).then(hhmm // 100 * 2400).otherwise(0)
    days = digits.str.head(dash_index).cast(pl.Float64).fill_null(0)
    return (
        text.to_frame()
        .with_columns(digits=pl.when(is_duration).then(TEXT.str.replace_all(":", "", literal=True)))
        .with_columns(dash_index=digits.str.find("-", literal=True))
        .with_columns(hhmmss=digits.str.slice((dash_index + 1).fill_null(0)).cast(pl.Float64))
        .select((days * 86_400 + seconds).round(6))
        .to_series()
    )


def parse_exit_status(text: pl.Series) -> pl.Series:
    """Parse ExitCode, `code:signal`, as the negated signal if there is one, and otherwise as the code.

    A spreadsheet converts it to hours and minutes: `3:0` becomes `03:00:00`, and `0:125` becomes `02:05:00`.
    """
    pattern = "^([0-9]{1,9}):([0-9]{1,9})(?::00)?$"
    code, signal = (TEXT.str.extract(pattern, group).cast(pl.Int64) for group in (1, 2))
    carried_minutes = pl.when(TEXT.str.contains("^0?[12]:[0-9]{2}:00$")).then(code * 60).otherwise(0)
    return evaluate_expression(text, pl.when(signal > 0).then(-signal - carried_minutes).otherwise(code))


def parse_tres(text: pl.Series) -> pl.Series:
    """Parse a TRES list, such as `cpu=4,mem=8G,node=1`, as a struct.

    `gres/gpu` and the counts per GPU model describe the same devices, so the latter are only a fallback.
    """
    tres = pl.struct(
        "cpu",
        "node",
        "mem",
        "billing",
        pl.col("gpu").fill_null(_sum_counts("gres/gpu:[^=,]+=[0-9]+")),
        # Slurm cannot measure the utilization of a MIG slice, or of a GPU that is shared by sharding or MPS.
        has_shared_gpus=TEXT.str.contains(r"[0-9]g\.[0-9]+gb|gres/(?:shard|mps)"),
        has_amd_gpus=TEXT.str.contains("(?i)gres/gpu:(?:[^=,]*[-_])?(?:amd|instinct|radeon|mi[0-9]{2})"),
    )
    entries = text.to_frame("text").hstack(_extract_tres_entries(text, "cpu", "node", "mem", "billing", "gres/gpu"))
    return entries.select(pl.when(TEXT.str.contains("=", literal=True)).then(tres)).to_series()


def parse_tres_usage(text: pl.Series) -> pl.Series:
    """Parse a step's TRES usage as a struct of `mem`, `gpumem` and `gpuutil`, which is 100 for one busy GPU."""
    return _extract_tres_entries(text, "mem", "gres/gpuutil", "gres/gpumem").to_struct()


def _extract_tres_entries(text: pl.Series, *keys: str) -> pl.DataFrame:
    """Return a column with the quantity for each of `keys`. All are parsed in one call, which is faster."""
    quantities = parse_quantity(pl.concat([text.str.extract(f"(?:^|,){key}=([^,]+)") for key in keys]))
    row_count = len(text)
    return pl.DataFrame(
        {key.removeprefix("gres/"): quantities.slice(index * row_count, row_count) for index, key in enumerate(keys)}
    )


def count_gres_gpus(text: pl.Series) -> pl.Series:
    """Count the GPUs in a GRES list, such as `gpu:a100:2,nic:1` or `gres/gpu=2`. A missing count means 1."""
    with_names = text.str.replace_all(rf"\b{_GPU_PLUGIN_ID}:", "gpu:")
    with_counts = with_names.str.replace_all(r"\b(gpu(?::[^:=,(]*[A-Za-z][^:=,(]*)?)(,|$)", "${1}:1${2}")
    return evaluate_expression(with_counts, _sum_counts(r"\bgpu(?::[^:=,(]+)?[:=][0-9]+\b"))


def _sum_counts(entry_pattern: str) -> pl.Expr:
    """Sum the numbers that end the matches of `entry_pattern`. The sum is null if nothing matches."""
    entries = TEXT.str.extract_all(entry_pattern)
    counts = entries.list.eval(pl.element().str.extract("([0-9]{1,9})$").cast(pl.Int64))
    return pl.when(entries.list.len() > 0).then(counts.list.sum())


def parse_memory_request(text: pl.Series) -> pl.Series:
    """Parse ReqMem as a struct of `bytes` (0 if unknown) and `suffix`, which is "c" per core or "n" per node."""
    # sacct marks a guess with `?`, and prints its largest number until the job's resources reach the database.
    is_unknown = TEXT.str.contains(r"\?$|^184467440737095[0-9]{5}")
    size = pl.when(is_unknown).then(0).otherwise(pl.lit(parse_quantity(text.str.strip_chars_end("cn"))))
    has_per_core_flag = size.is_between(_MEMORY_PER_CORE_FLAG, 2 * _MEMORY_PER_CORE_FLAG)
    request = pl.struct(
        bytes=pl.when(has_per_core_flag).then(size - _MEMORY_PER_CORE_FLAG).otherwise(size),
        suffix=pl.when(has_per_core_flag).then(pl.lit("c")).otherwise(TEXT.str.tail(1)),
    )
    return evaluate_expression(text, pl.when(size.is_not_null()).then(request))
