"""Run the float graph on samples and gather statistics, in memory that does not grow with their number."""

from oxq.calibrate.observe import observe
from oxq.calibrate.statistics import Statistics, Stats

__all__ = ["Statistics", "Stats", "observe"]
