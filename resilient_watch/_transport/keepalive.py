"""TCP keepalive, which finds a dead link under a quiet watch within 30 s."""

import contextlib
import socket
from typing import Any

# The first probe goes after 10 s of quiet, and three are missed by 25 s. macOS has its own name.
_LIMITS = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def keep_alive(sock: Any) -> None:
    """A stricter setting of the caller's stays."""
    with contextlib.suppress(OSError):  # It is a Unix socket, or has closed.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, limit in _LIMITS.items():
            option = getattr(socket, name, None)
            if option is not None and not 0 < sock.getsockopt(socket.IPPROTO_TCP, option) <= limit:
                sock.setsockopt(socket.IPPROTO_TCP, option, limit)
