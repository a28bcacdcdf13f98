"""Reads the body of an aiohttp response."""

import asyncio
from collections.abc import Iterator

import aiohttp

from ..bodies import READ_SIZE, Inflater, check_error_size, is_gzip
from . import sockets


class Response:
    def __init__(self, response: aiohttp.ClientResponse, inflate: bool) -> None:
        """`inflate` is false if aiohttp does that itself."""
        self.url = str(response.url)
        self.loop = asyncio.get_running_loop()
        self._response, self._content = response, response.content
        self._inflater = Inflater() if inflate and is_gzip(response.headers) else None
        self._inflated: Iterator[bytes] = iter(())
        if response.connection is not None and response.connection.protocol is not None:
            sockets.adopt(response.connection.protocol)

    async def read(self, deadline: float) -> bytes:
        """The next decoded piece, empty at the end. Raises `TimeoutError` at `deadline`."""
        content = self._content
        while not (piece := next(self._inflated, b"")):
            data = content.read_nowait(READ_SIZE)
            if not data and not content.at_eof():
                timer = self.loop.call_at(deadline, self._time_out, content.total_bytes)
                try:
                    data = await content.read(READ_SIZE)
                finally:
                    timer.cancel()
            if not data or self._inflater is None:
                return data
            self._inflated = self._inflater.inflate(data)
        return piece

    async def read_error(self, deadline: float) -> str:
        body = bytearray()
        while data := await self.read(deadline):
            body += data
            check_error_size(body, self._response.status)
        return body.decode(errors="replace")

    def _time_out(self, received: int) -> None:
        # If the loop was held up, data may have come in this very turn. That is no silence.
        if self._content.total_bytes == received and not self._content.is_eof():
            self.interrupt()

    def interrupt(self) -> None:
        self._content.set_exception(TimeoutError())

    def close(self) -> None:
        """If the body was read to its end, aiohttp has kept the connection for the next request."""
        if (connection := self._response.connection) and connection.transport is not None:
            connection.transport.abort()  # An orderly TLS shutdown would wait on a dead peer.
        self._response.close()
