"""The errors that end the command with a one-line message."""


class Failure(Exception):
    """The user sees its message, with no traceback."""

    status = 1


class UsageError(Failure):
    status = 2


class OutputLost(Failure):
    """Standard output cannot be written."""
