"""The benchmark models: where each comes from, and what to feed it. Files are built on first use and cached."""

from benchmarks.models.catalogue import GROUPS, WORKLOADS, select
from benchmarks.models.workload import Arrays, Run, Workload

__all__ = ["GROUPS", "WORKLOADS", "Arrays", "Run", "Workload", "select"]
