"""Each way in which a checkpoint can fail, as its cause and the way out."""

import errno
import sqlite3

from . import CheckpointError

_AFRESH = "delete it to start afresh, which replays every object"

OTHER_PROCESS = "is open in another process; stop that one first, or give each a file of its own"
OTHER_STREAM = (
    "is open in another stream of the same query; close that one first, or give each a file of "
    "its own"
)
FORKED = (
    "was open in the process from which this one was forked; fork before the stream starts, or "
    "give this process a file of its own"
)
DAMAGED = f"is damaged; restore a copy, or {_AFRESH}"
FOREIGN = "is not a checkpoint, and was left as it is; name a new file"
NEWER = f"has a newer format than this release can read; upgrade resilient_watch, or {_AFRESH}"
NO_FOLDER = "is in a folder that does not exist; create the folder, or mount a volume there"
READ_ONLY = "is read-only, or its folder is; let this user write to both"
FULL = "cannot grow, since the disk is full; free some space and start again"
OTHER_SERVER = (
    "was made for another server, at {address}; use a file for each cluster or, if only the "
    f"cluster's CA or address has changed, {_AFRESH}"
)
_IO = "cannot be read or written ({error}); see if the disk is full or faulty, and start again"

# Before Python 3.11, only the message tells SQLite's errors apart.
_BY_MESSAGE = {"locked": OTHER_PROCESS, "is full": FULL, "readonly": READ_ONLY}
_IO_MESSAGES = ("disk I/O", "unable to open", "locking protocol")
_BY_ERRNO = {
    errno.ENOENT: NO_FOLDER,
    errno.ENOTDIR: NO_FOLDER,
    errno.EACCES: READ_ONLY,
    errno.EPERM: READ_ONLY,
    errno.EROFS: READ_ONLY,
    errno.ENOSPC: FULL,
    errno.EDQUOT: FULL,
    errno.EAGAIN: OTHER_PROCESS,
}


def failure(path: str, cause: str) -> CheckpointError:
    return CheckpointError(f"the checkpoint {path} {cause}")


def cause_of(error: Exception) -> str:
    if isinstance(error, OSError):
        return _BY_ERRNO.get(error.errno or 0) or _IO.format(error=error.strerror)
    text = str(error) if isinstance(error, sqlite3.OperationalError) else ""
    if any(part in text for part in _IO_MESSAGES):
        return _IO.format(error=error)
    return next((cause for part, cause in _BY_MESSAGE.items() if part in text), DAMAGED)
