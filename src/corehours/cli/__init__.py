"""The command line. A command calls the library and writes the result."""
