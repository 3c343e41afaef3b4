"""What every benchmark shares: the clock, peak memory and the printed table."""

import resource
import sys
import time
import tracemalloc

PROCESSOR_TIME = False  # A busy machine disturbs it far less than the time on the wall.


def clock():
    """Seconds on the wall, or those that all threads and finished child processes have worked."""
    if not PROCESSOR_TIME:
        return time.perf_counter()
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def best_time(work, *, budget=2.0, most=7):
    """The shortest of up to `most` runs, stopping once they have taken `budget` seconds."""
    times = []
    while len(times) < most and sum(times) < budget:
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def traced_megabytes(work):
    """The peak that Python and NumPy allocate. Less than 0.1 counts as that: it is a few objects."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return max(peak / 2**20, 0.1)


def peak_megabytes(who=resource.RUSAGE_SELF):
    """The peak resident memory of this process so far."""
    return resource.getrusage(who).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def print_table(rows):
    """Print dictionaries with equal keys as a Markdown table, each row as it arrives."""
    for number, row in enumerate(rows):
        if number == 0:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(_cell(value) for value in row.values()) + " |", flush=True)


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
