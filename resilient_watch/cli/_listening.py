"""Hearing what the libraries log, in place of letting them print it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _Relay(logging.Handler):
    def __init__(self, source: str, hear: Callable[[logging.LogRecord], object]) -> None:
        super().__init__()
        self._source, self._hear = source, hear

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == self._source:
            self._hear(record)


@contextmanager
def listening(name: str, hear: Callable[[logging.LogRecord], object]) -> Iterator[None]:
    """Pass on the records of one logger, but not those of its children, from INFO up."""
    logger, relay = logging.getLogger(name), _Relay(name, hear)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(relay)
    try:
        yield
    finally:
        logger.removeHandler(relay)
        logger.setLevel(level)
