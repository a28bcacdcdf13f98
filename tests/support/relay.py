"""The package's relay, with counters and a cut at an exact byte."""

from resilient_watch.testing import _relay


class Relay(_relay.Relay):
    """Forwards `port` to `target_port`. `reset`, `refuse`, `freeze` and `blackhole` break it.

    with Relay(cluster.port) as relay:
        api = cluster.client(port=relay.port)
        relay.reset()
    """

    def __init__(self, target_port):
        self.target_port = target_port
        self.bytes_down = 0
        self.cuts = 0
        self._until_cut = None

    def __enter__(self):
        super().__init__(self.target_port)
        return self

    def __exit__(self, *exc_info):
        self.close()

    @property
    def open(self):
        """Connections open now. A frozen one counts until its client closes it."""
        return len(self.connections)

    def cut_after(self, n_bytes):
        """Pass `n_bytes` more to clients, then reset the connection that carried the last."""
        self.call(lambda: setattr(self, "_until_cut", n_bytes))

    async def _pass_down(self, data, client):
        cut = self._until_cut is not None and len(data) >= self._until_cut
        if cut:
            data, self._until_cut = data[: self._until_cut], None
            self.cuts += 1
        elif self._until_cut is not None:
            self._until_cut -= len(data)
        self.bytes_down += len(data)
        await client.send(data)
        if cut:
            raise ConnectionResetError
