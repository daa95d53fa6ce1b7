"""Parse and format quantities as people write them: `3.2 GiB`, `2h 05m`, `7d`."""

import re

from corehours.errors import UsageError

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION_TERM = r"(\d+(?:\.\d*)?|\.\d+)\s*(ms|min|[smhdw])\s*"


def parse_duration(duration: str | float) -> float | None:
    """Return the seconds in a duration such as `90`, `1.5h` or `1h 30m`, or None if the text is not a duration."""
    if not isinstance(duration, str):
        return float(duration)
    text = duration.strip()
    if re.fullmatch(r"-?\d+(\.\d*)?", text):
        return float(text)
    if re.fullmatch(f"(?:{_DURATION_TERM})+", text):
        return sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in re.findall(_DURATION_TERM, text))
    return None


def parse_positive_duration(duration: str | float) -> float:
    """Return the seconds in `duration`, and raise UsageError unless that is a positive duration."""
    seconds = parse_duration(duration)
    if seconds is None or not 0 < seconds < 1e12:
        raise UsageError(f"{duration!r} is not a positive duration; try 30s, 10m, 1h, 7d, or day, week, month")
    return seconds


def format_duration(seconds: float) -> str:
    """Format `seconds` in its two largest units, or with three significant digits if it is under a minute."""
    if seconds < 0:
        return f"-{format_duration(-seconds)}"
    if 0 < seconds < 0.1:
        return f"{seconds * 1000:.3g}ms"
    if seconds < 59.95:
        return f"{seconds:.3g}s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d {hours:02d}h"
    return f"{hours}h {minutes:02d}m" if hours else f"{minutes}m {remaining_seconds:02d}s"


def format_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB", "PiB"):  # noqa: B007
        if size < 1024:
            break
        size /= 1024
    return f"{round(size, 1 if size < 100 else None):g} {unit}"


def format_number(number: float) -> str:
    """Format `number` with three significant digits, but with every digit before the decimal point."""
    if abs(number) >= 100:
        return f"{number:,.0f}"
    if abs(number) >= 0.001 or not number:
        return f"{number:z.3g}"
    return f"{number:.2g}" if abs(number) >= 0.0001 else f"{number:.1e}"


def format_with_prefix(number: float, unit: str) -> str:
    """Format `number` with three significant digits and a decimal prefix, such as `1.25 GJ`."""
    for prefix in ("", *"kMGTPE"):
        if abs(number) < 999.5 or prefix == "E":
            break
        number /= 1000
    return f"{format_number(number)} {prefix}{unit}"


def format_money(amount: float, currency: str | None) -> str:
    """Format `amount` with two decimals, or with two significant digits if it would otherwise read as 0."""
    text = f"{amount:.2g}" if 0.0001 <= abs(amount) < 0.01 else f"{amount:z,.2f}"
    return f"{text} {currency}" if currency else text
