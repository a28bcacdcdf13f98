"""A cache that outlives its process, in a SQLite file. docs/checkpoints.md describes the format.

Only the modules inside this package import `sqlite3`.
"""


class CheckpointError(Exception):
    """A checkpoint file cannot be used. Whatever it had recorded is still valid.

    The message names the file, the cause and the way out.
    """
