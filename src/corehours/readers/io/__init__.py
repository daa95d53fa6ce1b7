"""Open files, directories and archives as byte streams."""
