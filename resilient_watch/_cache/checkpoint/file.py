"""The database of a checkpoint: opening it, keeping other processes out, and its transactions.

Invariants:

- A process has one connection to a file, however many streams use it.
- Nothing is written to a file, or beside it, unless it is empty or its header says that it is ours.
- A forked child neither uses nor closes a connection of its parent.
"""

import contextlib
import ctypes
import os
import sqlite3
import stat
import struct
import sys
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

import msgspec
import zstandard

from . import CheckpointError, failures

T = TypeVar("T")

FORMAT = 1
_APPLICATION_ID = 0x52574350  # "RWCP"
_HEADER = struct.Struct(">16s44xi4xi")  # SQLite's signature, user_version and application_id.
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE server (address TEXT NOT NULL, authorities TEXT NOT NULL);
CREATE TABLE queries (id INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, dictionary BLOB);
CREATE TABLE states (query INTEGER PRIMARY KEY, state BLOB NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE objects (
    query INTEGER NOT NULL, key TEXT NOT NULL, data BLOB NOT NULL, PRIMARY KEY (query, key)
);
COMMIT;
"""
_LOG_BYTES = 8 << 20  # The write-ahead log is folded into the file at about this size.
_TRANSACTION_BYTES = 12 << 10  # The pages that a small transaction adds to that log.


class Damaged(Exception):
    """SQLite can read the file, but what it holds is not what was written."""


_FAILURES = (sqlite3.Error, OSError, Damaged, zstandard.ZstdError, msgspec.DecodeError)


class File:
    """Get one with `File.open`. Its methods are safe from any thread."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.lock = threading.RLock()
        # By name, the queries that are in use. Each function says whether its stream still is.
        self.claims: dict[bytes, Callable[[], bool]] = {}
        self._users = 0
        self._logged = _LOG_BYTES  # A crash may have left any amount.
        self._is_inherited = False
        self._connection: sqlite3.Connection | None = None
        self._guard: weakref.finalize[[int], File] | None = None

    @classmethod
    def open(cls, path: str) -> "File":
        """Each call needs its own `close`."""
        with _opening:
            file = _files.setdefault(os.path.realpath(path), cls(path))
        with file._usable(), file.lock:
            if not file._users:
                file._connect()
            file._users += 1
        return file

    def close(self, release: Callable[[], None] | None = None) -> None:
        """`release` gives up the user's claim, if it has one."""
        # At exit, a frozen thread may hold the lock. All is recorded in any case.
        if self._is_inherited or sys.is_finalizing():
            return
        with self.lock:
            if release is not None:
                release()
            self._users -= 1
            if not self._users:
                self._disconnect()

    def transact(self, work: Callable[[sqlite3.Connection], T], size: int = 0) -> T:
        """Do `work`, which writes about `size` bytes, wholly or not at all."""
        with self._usable(), self.lock:
            connection = self._connection
            assert connection is not None
            if self._logged >= _LOG_BYTES:
                connection.execute("PRAGMA wal_checkpoint").fetchall()
                self._logged = 0
            changes = connection.total_changes
            try:  # Unlike `with connection`, these statements are compiled only once.
                connection.execute("BEGIN")
                result = work(connection)
                connection.execute("COMMIT")
            except BaseException:
                connection.rollback()
                raise
            if connection.total_changes != changes:
                self._logged += size + _TRANSACTION_BYTES
            return result

    def transact_if_quick(self, work: Callable[[sqlite3.Connection], object], size: int) -> bool:
        """The same, unless it would have to wait for the disk or for another thread."""
        if not self.lock.acquire(blocking=False):
            return False
        try:
            # The first write to an empty log waits for the disk too.
            if is_quick := 0 < self._logged < _LOG_BYTES:
                self.transact(work, size)
            return is_quick
        finally:
            self.lock.release()

    def failure(self, cause: str) -> CheckpointError:
        return failures.failure(self.path, cause)

    def _usable(self) -> "File":
        if self._is_inherited:
            raise self.failure(failures.FORKED)
        return self

    def __enter__(self) -> None:
        """Turns each failure inside the block into a `CheckpointError`."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_timer = isinstance(error, OSError) and error.errno is None  # From a signal handler.
        if isinstance(error, _FAILURES) and not is_timer:
            raise self.failure(failures.cause_of(error)) from error

    def _connect(self) -> None:
        path = os.path.realpath(self.path)
        self._inspect(path)
        with contextlib.suppress(FileNotFoundError):
            os.close(_lock_log(path))
        self._connection = connection = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            # The lock is then kept until the connection closes, or the process dies.
            connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            if (version := connection.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                raise self.failure(failures.NEWER)
            if version == 0 and not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
                connection.executescript(_SCHEMA)  # Before WAL, so that it reaches the header.
            elif version != FORMAT:
                raise Damaged
            if connection.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise Damaged
            connection.executescript(
                f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {2 * _LOG_BYTES};
                PRAGMA secure_delete = OFF; BEGIN EXCLUSIVE; COMMIT"""
            )
            self._guard = weakref.finalize(self, os.close, _lock_log(path))
            self._guard.atexit = False
        except BaseException:
            self._disconnect()
            raise

    def _inspect(self, path: str) -> None:
        """Create the file, or see that it is ours. Even to open a database may alter it."""
        if os.path.exists(path) and not os.path.isfile(path):
            raise self.failure(failures.FOREIGN)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as opened:
            header, mode = opened.read(_HEADER.size), os.fstat(opened.fileno()).st_mode
        if header:
            signature, version, application = _HEADER.unpack(header.ljust(_HEADER.size))
            if (signature, application) != (b"SQLite format 3\0", _APPLICATION_ID):
                raise self.failure(failures.FOREIGN)
            if version > FORMAT:
                raise self.failure(failures.NEWER)
        if not os.access(os.path.dirname(path), os.W_OK):
            raise self.failure(failures.READ_ONLY)
        if stat.S_IMODE(mode) != 0o600:
            # Another user may own it, and some volumes have no modes. The log may not exist.
            with contextlib.suppress(OSError):
                os.chmod(path, 0o600)
                os.chmod(f"{path}-wal", 0o600)

    def _disconnect(self) -> None:
        connection, self._connection, self._logged = self._connection, None, _LOG_BYTES
        if connection is not None:
            connection.close()
        if self._guard is not None:
            self._guard()

    def _disown(self) -> None:
        """In a forked child. To close the connection would delete the log under the parent."""
        self.lock = threading.RLock()
        if self._connection is not None:
            self._is_inherited = True
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
            if self._guard is not None:
                self._guard()


def _lock_log(path: str) -> int:
    """A second lock. A process loses SQLite's if it closes the file anywhere, as to copy it."""
    descriptor = os.open(f"{path}-wal", os.O_RDONLY)
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise
        except OSError:
            pass  # This volume has no such locks.
    return descriptor


def _after_fork() -> None:
    global _opening
    _opening = threading.RLock()
    for file in list(_files.values()):
        file._disown()


_files: "weakref.WeakValueDictionary[str, File]" = weakref.WeakValueDictionary()
_opening = threading.RLock()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
