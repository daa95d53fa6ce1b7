"""Translate users' SQL into the dialect that Polars accepts."""

import re

from corehours.model import time_axis

_QUOTED = r"""'[^']*'|"[^"]*\""""
_TIMESTAMP_COLUMN = r"\b(?:\w+\.)?(?:(?:submit|start|end)_time|timestamp)\b"
_TIMESTAMP_CALL = rf"\b(?:min\s*\(|max\s*\(|date_trunc\s*\(\s*'\w+'\s*,)\s*{_TIMESTAMP_COLUMN}\s*\)"
_LOCAL_TYPE = r"(?:date|time|timestamp|datetime)\b"
# Polars casts a timestamp to these types in UTC, whatever its time zone.
_CAST_OPERAND = rf"(?:{_TIMESTAMP_COLUMN}|{_TIMESTAMP_CALL})(?=\s*::\s*{_LOCAL_TYPE}|\s+as\s+{_LOCAL_TYPE}\s*\))"
_CALENDAR_FUNCTION = r"\b(?:extract\s*\(\s*(?!epoch)\w+\s+from|date_part\s*\(\s*'(?!epoch)\w+'\s*,|strftime\s*\()\s*"
_DATE_LITERAL = r"(?:(?:date|timestamp)\s*)?'([0-9]{4}[-0-9T :.+Z]*)'"
_DATE_COMPARISON = rf"[<>=!]{{1,2}}\s*{_DATE_LITERAL}|(?:not\s+)?between\s*{_DATE_LITERAL}\s*and\s*{_DATE_LITERAL}"
_TOKENS = (
    _QUOTED,  # matched only so that nothing inside it is translated
    r"\b(?P<keyword>user|group(?!\s+by))\b",
    rf"(?P<cast_operand>{_CAST_OPERAND})",
    # A naive local time cannot be formatted with a UTC offset or as Unix time.
    rf"(?P<function>{_CALENDAR_FUNCTION})(?P<argument>{_TIMESTAMP_COLUMN})(?=\s*\)|\s*,(?!\s*'[^']*%:?(?-i:[zZs+])))",
    rf"\b(?P<column>\w+_time|timestamp)\s*(?P<comparison>{_DATE_COMPARISON})",
)


def translate_sql(sql: str, timezone: str) -> str:
    """Quote the columns `user` and `group`, which are SQL keywords, and make dates and times local to `timezone`.

    That applies to a date without a UTC offset that is compared with a timestamp column, to casts of such a column,
    and to its calendar fields. The column itself may be in any time zone.
    """

    def translate_date(match: re.Match[str]) -> str:
        return f"CAST('{time_axis.parse_timestamp(match[1], timezone):%Y-%m-%dT%H:%M:%S.%f}Z' AS TIMESTAMPTZ)"

    def convert_to_local_time(expression: str) -> str:
        return f"({expression}::TIMESTAMPTZ AT TIME ZONE '{timezone}')"

    def translate_token(match: re.Match[str]) -> str:
        if match["keyword"]:
            return f'"{match[0].lower()}"'
        if match["cast_operand"]:
            return convert_to_local_time(match[0])
        if match["function"]:
            return match["function"] + convert_to_local_time(match["argument"])
        if match["comparison"]:
            # Polars compares only timestamps of the same time zone, so both sides are cast to UTC.
            comparison = re.sub(_DATE_LITERAL, translate_date, match["comparison"], flags=re.IGNORECASE)
            return f"{match['column']}::TIMESTAMPTZ {comparison}"
        return match[0]

    return re.sub("|".join(_TOKENS), translate_token, sql, flags=re.IGNORECASE)
