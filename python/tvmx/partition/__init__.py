"""Groups ops by pattern, never with a leak or a cycle, and hands the groups to backends."""

from tvmx.partition.backends import RunBackends
from tvmx.partition.grouping import Declined, MergeRegions, Partition, Reason, Report, partition

__all__ = ["Declined", "MergeRegions", "Partition", "Reason", "Report", "RunBackends", "partition"]
