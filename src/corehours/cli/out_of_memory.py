"""Recognize the many forms in which Python and the native libraries run out of memory, and word the error."""

import errno
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from corehours.cli.memory_limits import MemoryLimit, get_process_limits
from corehours.errors import CorehoursError

# From Python, Rust, C++, LLVM, OpenBLAS, zstd and the dynamic loader.
_ALLOCATION_FAILURE = (
    r"(?i)out of memory|MemoryError|memory allocation (?:of \d+ bytes |still )?failed|(?:cannot|unable to) allocate"
    r"|bad_alloc|not enough memory|failed to (?:map segment|allocate)|cannot map zero-fill pages"
)
_THREAD_FAILURE = (
    r"(?i)(?:can't|cannot|could not|failed to) (?:start|spawn) (?:[a-z]+ )?thread|pthread_create failed"
    r"|Os \{ code: 11,"
)
# Native code often reports a failed allocation as an unrelated error. So close to a limit, that is the likely cause.
_MIN_FREE_BYTES = 192 << 20  # Loading Polars' library takes nearly as much at once.
_USAGE_FIELDS = {"`ulimit -v`": "VmPeak", "`ulimit -d`": "VmData"}

OUT_OF_MEMORY = "out of memory"
NO_THREAD = "cannot start a thread: too many processes (`ulimit -u`), or out of memory"


def find_cause_in_text(text: str) -> str | None:
    """Return OUT_OF_MEMORY or NO_THREAD if `text`, the message of a library, reports that failure."""
    if re.search(_THREAD_FAILURE, text):
        return NO_THREAD
    return OUT_OF_MEMORY if re.search(_ALLOCATION_FAILURE, text) else None


def find_cause_of_error(error: BaseException | None) -> str | None:
    """Return OUT_OF_MEMORY or NO_THREAD if that failure raised `error`."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return OUT_OF_MEMORY
    if error is None or isinstance(error, SystemExit | KeyboardInterrupt):
        return None
    if isinstance(error, CorehoursError | ValueError) or getattr(error, "errno", None):
        # The message may quote the user's text, such as the state `out of memory`.
        is_panic = not isinstance(error.__cause__, Exception)
        is_from_system = isinstance(error.__cause__, MemoryError | OSError)
        return find_cause_of_error(error.__cause__) if is_panic or is_from_system else None
    try:
        return find_cause_in_text(str(error)) or (OUT_OF_MEMORY if _is_near_limit() else None)
    except MemoryError:
        return OUT_OF_MEMORY


def format_error(cause: str, limits: Iterable[MemoryLimit]) -> bytes:
    """Return the line for standard error."""
    names = " and ".join(f"{limit.name} of {limit.byte_count / (1 << 30):.3g} GiB" for limit in limits)
    problem = f"{cause} under {names}; raise the limit or use a batch job" if names else cause
    return f"error: {problem}. To need less memory, import logs into a store, and select fewer jobs\n".encode()


def _is_near_limit() -> bool:
    with suppress(OSError):
        used_kibibytes = dict(re.findall(r"(Vm\w+):\s*(\d+)", Path("/proc/self/status").read_text()))
        return any(
            limit.byte_count - int(used_kibibytes[_USAGE_FIELDS[limit.name]]) * 1024 < _MIN_FREE_BYTES
            for limit in get_process_limits()
        )
    return False
