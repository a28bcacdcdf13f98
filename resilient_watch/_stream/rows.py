"""From a cache's entries to a checkpoint's rows, and back. Only for Secrets do they differ."""

from .._cache import secrets
from .._cache.checkpoint.record import Row
from .._cache.compression import Entry
from .._json import dumps, loads
from .._protocol.config import Transform
from .._protocol.signals import from_signal_handler


class Rows:
    def __init__(self, transform: Transform | None) -> None:
        self.are_secrets = False  # Set once the query's path is known, before any object comes.
        self._transform = transform

    def transform(self, document: secrets.Document) -> secrets.Document:
        """Stands in for the caller's `transform`."""
        assert self._transform is not None
        if self.are_secrets:
            return secrets.transform_to_pair(self._transform, document)
        return self._transform(document)

    def row(self, key: str, entry: Entry, body: bytes | None = None) -> Row:
        if not self.are_secrets:
            return Row(key, entry.uid, entry.version, entry.digest, body or entry.body())
        # Without the digest, by which a short value could be guessed.
        stored = secrets.stored_form(entry, self._transform is not None)
        return Row(key, entry.uid, entry.version, None, stored)

    def entry(self, row: Row, version: str | None) -> Entry:
        if not self.are_secrets:
            return Entry(row.uid, version, row.body, digest=row.digest)
        is_transformed = self._transform is not None
        return secrets.Redacted(row.uid, version, row.body, is_transformed=is_transformed)

    def shown(self, entry: Entry) -> bytes | None:
        """What the caller is to get, if that is not the entry's own body."""
        if not self.are_secrets or self._transform is None:
            return None
        if not isinstance(entry, secrets.Redacted):
            return secrets.transformed_form(entry)
        try:
            return dumps(dict(self._transform(loads(entry.body()))))
        except Exception as error:
            if from_signal_handler(error):
                raise
            return None  # It may need the values. The deletion must be delivered all the same.
