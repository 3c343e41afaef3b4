"""What every benchmark shares: the clock, peak memory and the printed table."""

import resource
import sys
import time


def best_time(work, *, budget=2.0, most=7):
    """The shortest of up to `most` runs, stopping once they have taken `budget` seconds."""
    times = []
    while len(times) < most and sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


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
