"""What both drivers need to know of certificate files."""

import os


def file_stamps(*paths: str | None) -> tuple[object, ...]:
    """A value that changes when any of these files is replaced."""
    stats = (os.stat(path) for path in paths if path)
    return paths, *((stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in stats)
