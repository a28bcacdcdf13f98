"""Which server a checkpoint was made for."""

import hashlib
import re
from sqlite3 import Connection
from typing import NamedTuple

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----(.*?)-----END", re.DOTALL)


class Server(NamedTuple):
    address: str
    authorities: frozenset[str]  # A digest of each certificate of its CA. Empty if there is none.

    @classmethod
    def of(cls, address: str, bundle: bytes) -> "Server":
        certificates = (b"".join(each.split()) for each in _CERTIFICATE.findall(bundle))
        return cls(address, frozenset(hashlib.sha256(each).hexdigest() for each in certificates))

    @classmethod
    def load(cls, database: Connection) -> "Server | None":
        row = database.execute("SELECT address, authorities FROM server").fetchone()
        return cls(row[0], frozenset(row[1].split())) if row else None

    def is_same(self, other: "Server") -> bool:
        """One certificate in common is enough: while a CA is rotated, a bundle holds both."""
        if self.authorities and other.authorities:
            return not self.authorities.isdisjoint(other.authorities)
        return self.address == other.address

    def save(self, database: Connection, earlier: "Server | None") -> None:
        authorities = self.authorities or (earlier.authorities if earlier else ())
        row = self.address, " ".join(sorted(authorities))
        database.execute("DELETE FROM server")
        database.execute("INSERT INTO server VALUES (?, ?)", row)
