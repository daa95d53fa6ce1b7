"""Convert the synthetic jobs of a Kronos schedule, a `.kschedule` file, for a replay."""
