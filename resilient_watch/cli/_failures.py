"""What ends the command."""


class Failure(Exception):
    """Its message is all that the user sees."""

    status = 1


class Misuse(Failure):
    status = 2


class OutputLost(Failure):
    """Standard output takes no more."""
