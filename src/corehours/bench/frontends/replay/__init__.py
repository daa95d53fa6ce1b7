"""Compile a list of synthetic jobs, from a workload or from a schedule of kernels, to the plan of a replay."""
