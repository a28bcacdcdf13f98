"""Comparing resource versions.

Those of built-in and custom kinds are decimal numbers. An aggregated server's need not be, and such
a version is neither before nor after any other.
"""


def is_ordered(version: str | None) -> bool:
    return version is not None and version.isascii() and version.isdigit()


def is_after(version: str | None, other: str | None) -> bool:
    if not (version and other and is_ordered(version) and is_ordered(other)):
        return False
    return (len(version), version) > (len(other), other)
