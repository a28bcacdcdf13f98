"""Looks after the sockets that our streams use."""

import os
import weakref
from typing import Any

from ..._client import compat
from ..keepalive import keep_alive

# By aiohttp's protocol, which lives as long as its connection.
_sockets: "weakref.WeakKeyDictionary[Any, Any]" = weakref.WeakKeyDictionary()


def adopt(protocol: Any) -> None:
    if protocol.transport is not None and protocol not in _sockets:
        _sockets[protocol] = protocol.transport.get_extra_info("socket")
        if (sock := _sockets[protocol]) is not None:
            keep_alive(sock)
        compat.shorten_reads(protocol.transport)


def _disown_all() -> None:
    """In a forked child, let go of the sockets without disturbing the parent's use of them.

    Closing one in the ordinary way would take it out of the epoll that both processes share.
    """
    for sock in _sockets.values():
        if sock is not None and sock.fileno() >= 0:
            with open(os.devnull, "rb") as nothing:
                os.dup2(nothing.fileno(), sock.fileno(), inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
