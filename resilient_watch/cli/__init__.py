"""The `resilient-watch` command."""

import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence

from ._arguments import parse
from ._console import Console
from ._failures import Failure, OutputLost

__all__ = ["main"]


def main() -> int:
    """Run the command as this process, and return its exit status.

    >>> sys.exit(main())
    """
    gc.disable()  # Until the imports are done, which makes them faster.
    warnings.simplefilter("ignore")
    logging.disable()  # Standard error gets the command's own notes and nothing else.
    # Keys are kept in temporary files, which only an orderly exit removes.
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    status = run(sys.argv[1:], Console(sys.stdout, sys.stderr), _resume_collecting)
    # At exit, Python would flush output that could not be written, and print an error.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def _resume_collecting() -> None:
    gc.freeze()  # The client's modules are most of the heap, and never become garbage.
    gc.enable()


def run(argv: Sequence[str], console: Console, imported: Callable[[], None] = lambda: None) -> int:
    try:
        arguments = parse(argv)
        if arguments.demo:
            from ._demo import demonstrate

            imported()
            return demonstrate(console)
        from ._follow import follow

        imported()
        follow(arguments, console)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Failure as failure:
        if isinstance(failure, OutputLost) and isinstance(failure.__cause__, BrokenPipeError):
            return 0
        console.note(f"resilient-watch: {failure}", "red")
        return failure.status
    return 0
