"""`python -m tests.simulation [histories]`: many more histories than the test suite runs."""

import logging
import multiprocessing
import sys

from tests.simulation.history import run_history


def check(seed):
    logging.disable()
    try:
        return run_history(seed), None
    except AssertionError as error:
        return 0, f"seed {seed}: {error}"


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with multiprocessing.Pool() as pool:
        results = pool.map(check, range(count), 100)
    failures = [failure for _, failure in results if failure]
    print(*failures[:20], sep="\n")
    print(f"{count} histories, {sum(n for n, _ in results)} events, {len(failures)} failures")
    sys.exit(bool(failures))
