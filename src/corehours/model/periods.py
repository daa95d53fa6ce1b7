"""Calendar periods: their names, and arithmetic on local dates."""

import re
from calendar import monthrange
from datetime import date, timedelta
from typing import NamedTuple

from corehours.errors import UsageError


class Step(NamedTuple):
    months: int = 0
    days: int = 0


UNIT_STEPS = {
    "day": Step(days=1),
    "week": Step(days=7),
    "month": Step(months=1),
    "quarter": Step(months=3),
    "year": Step(months=12),
}
_NAME_PATTERN = r"(?P<year>\d{4})(?:[- ]?Q(?P<quarter>\d)|-?W(?P<week>\d\d?)|-(?P<month>\d\d?)(?:-(?P<day>\d\d))?)?"
_RELATIVE_NAME_PATTERN = rf"(this|last)[-_ ]({'|'.join(UNIT_STEPS)})"


class Period(NamedTuple):
    """A calendar day, ISO week, month, quarter or year."""

    unit: str
    first_day: date

    @classmethod
    def from_day(cls, unit: str, day: date) -> Period:
        """Return the period of `unit` that contains `day`."""
        if months := UNIT_STEPS[unit].months:
            return cls(unit, day.replace(month=(day.month - 1) // months * months + 1, day=1))
        return cls(unit, day - timedelta(days=day.weekday() if unit == "week" else 0))

    @property
    def end_day(self) -> date:
        """The first day of the next period."""
        step = UNIT_STEPS[self.unit]
        return add_months(self.first_day, step.months) + timedelta(days=step.days)

    @property
    def previous(self) -> Period:
        return Period.from_day(self.unit, self.first_day - timedelta(days=1))

    @property
    def name(self) -> str:
        if self.unit == "quarter":
            return f"{self.first_day.year}-Q{(self.first_day.month + 2) // 3}"
        return self.first_day.strftime({"day": "%F", "week": "%G-W%V", "month": "%Y-%m", "year": "%Y"}[self.unit])


def add_months(day: date, months: int) -> date:
    """Shift `day` by `months`. If that month is too short, return its last day."""
    year, month_index = divmod(day.year * 12 + day.month - 1 + months, 12)
    return date(year, month_index + 1, min(day.day, monthrange(year, month_index + 1)[1]))


def match_period(text: str, today: date) -> Period | None:
    """Return the period that `text` names, or None if it has another form. Raise ValueError if it does not exist."""
    if match := re.fullmatch(_RELATIVE_NAME_PATTERN, text.lower()):
        period = Period.from_day(match[2], today)
        return period if match[1] == "this" else period.previous
    if not (match := re.fullmatch(_NAME_PATTERN, text.upper())):
        return None
    year = int(match["year"])
    if match["week"]:
        return Period("week", date.fromisocalendar(year, int(match["week"]), 1))
    if match["quarter"]:
        return Period("quarter", date(year, 3 * int(match["quarter"]) - 2, 1))
    unit = "day" if match["day"] else "month" if match["month"] else "year"
    return Period(unit, date(year, int(match["month"] or 1), int(match["day"] or 1)))


def parse_period(text: str, today: date) -> tuple[date, date]:
    """Return the first day of the period that `text` names, and the first day after it."""
    message = f"{text!r} is not a period; use a form like 2026, 2026Q4, 2026-07, 2026-W27, 2026-07-04 or last-month"
    try:
        if period := match_period(text.strip(), today):
            return period.first_day, period.end_day
    except (ValueError, OverflowError) as error:
        raise UsageError(message) from error
    raise UsageError(message)
