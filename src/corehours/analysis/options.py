"""Check the options that several analyses share."""

from corehours.errors import UsageError


def require_at_most_one(**options: object) -> None:
    """Raise `UsageError` if more than one of the mutually exclusive `options` is neither None nor False."""
    names = [f"`{name}=`" for name, value in options.items() if value is not None and value is not False]
    if len(names) > 1:
        raise UsageError(f"{' and '.join(names)} cannot be combined")
