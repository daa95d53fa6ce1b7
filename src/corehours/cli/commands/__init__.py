"""One module for each command family. Each lists its commands in `COMMANDS`."""
