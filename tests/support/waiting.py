"""Waiting on a condition instead of on the clock."""

import inspect
import time


def eventually(predicate, timeout=20):
    """Poll `predicate` until it returns something truthy, and return that."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {timeout} s: {_describe(predicate)}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value


def _describe(predicate):
    try:
        source = inspect.getsource(predicate).strip()
        variables = inspect.getclosurevars(predicate).nonlocals
    except (OSError, TypeError, ValueError):
        return repr(predicate)
    return source + "".join(f"\n  {name} = {value!r:.1000}" for name, value in variables.items())
