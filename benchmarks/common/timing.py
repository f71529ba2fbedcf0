"""Timers for calls in this process."""

import time
from statistics import median


def measure_seconds(action, duration=1.0):
    """Return the median wall time of at least three calls, over about `duration` seconds, after one warm-up call."""
    action()
    times = []
    while len(times) < 3 or sum(times) < duration:
        start_time = time.perf_counter()
        action()
        times.append(time.perf_counter() - start_time)
    return median(times)


def measure_cpu_seconds(action, *arguments):
    start_time = time.process_time()
    action(*arguments)
    return time.process_time() - start_time
