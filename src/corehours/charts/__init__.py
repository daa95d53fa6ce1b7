"""Charts as Vega-Lite specifications, which are rendered to files, in notebooks and in the report.

The charts of a trace are methods of `trace.plot`. The functions here plot the results of `corehours.bench`.
"""

from corehours.charts.benchmark_scaling import scaling
from corehours.charts.benchmark_verdicts import comparison, screening
from corehours.charts.chart import Chart

__all__ = ["Chart", "comparison", "scaling", "screening"]
