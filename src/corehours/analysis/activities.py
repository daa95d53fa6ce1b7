"""Apply the `activities` option, which defines what tasks do while they hold resources."""

from dataclasses import replace

from corehours.errors import UsageError
from corehours.model.selection import Selection
from corehours.model.sessions import definitions
from corehours.model.sessions.definitions import DefinitionsSpec


def override_activities(selection: Selection, activities: DefinitionsSpec | None) -> Selection:
    """Return `selection` with the set `activities`, if any, in place of the built-in task activities."""
    if activities is None:
        return selection
    activity_set = definitions.load_definitions(activities)
    if not activity_set.activities:
        raise UsageError(
            f"`activities=` requires a set with the section `activities`, and {activity_set.name} has none"
        )
    return replace(selection, tables=replace(selection.tables, activities=activity_set))
