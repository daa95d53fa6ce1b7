"""The energy of jobs: measured by the scheduler where that is valid, and otherwise estimated from the nodes' power."""

JOULES_PER_KWH = 3.6e6
