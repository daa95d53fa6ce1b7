"""Find the user name and password in a URL, even if the password has characters that should be percent-encoded."""

import re

# Up to the last @ of the authority. Otherwise the password contains a slash, unless a port number follows the colon.
_USER_INFO = re.compile(r"(?<=://)([^\s/]*|[^\s/@:\[]*:(?![0-9]+/)[^\s@]*)@")


def redact_credentials(text: str) -> str:
    """Remove the user name and password from each URL in `text`."""
    return _USER_INFO.sub("", text)


def find_credentials(url: str) -> str:
    """Return the `user:password` part of `url` as written, or an empty string."""
    match = _USER_INFO.search(url)
    return match[1] if match else ""
