"""The processors and memory that this process may use: its container's, which may be far less than the host's."""

import math
import os
from functools import cache

import proclimits
import psutil


@cache
def thread_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = proclimits.get_cpu_limit()
    return min(cores, math.ceil(quota)) if quota else cores


@cache
def memory_bytes() -> int:
    budget = proclimits.get_memory_budget()
    return budget.limit if budget else psutil.virtual_memory().total
