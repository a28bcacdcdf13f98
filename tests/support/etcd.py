"""What can happen to a real cluster behind the back of its API server."""

import asyncio
import base64
import contextlib
import socket
import time

import psutil

from tests.support.relay import Relay
from tests.support.waiting import eventually


def _call(real, name, **arguments):
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in arguments.items()}
    return real._control_plane._call_etcd(name, **encoded)


def delete_together(real, prefix):
    """One revision deletes every key, as when the lease that Events share runs out."""
    _call(real, "kv/deleterange", key=f"/registry/{prefix}/", range_end=f"/registry/{prefix}0")


def corrupt_and_delete(real, key):
    _call(real, "kv/put", key=f"/registry/{key}", value="no object")
    _call(real, "kv/deleterange", key=f"/registry/{key}")


def compact(real):
    """No version so far can be listed. The server's watch cache can still serve watches."""
    real._control_plane.compact()


class _SlowLink(Relay):
    delay = 0.0

    def __init__(self, target_port):
        super().__init__(target_port)
        self._sending = {}

    def __exit__(self, *exc_info):
        self.delay = 0.0
        eventually(lambda: all(task.done() for task in list(self._sending.values())))
        super().__exit__(*exc_info)

    async def _pass_down(self, data, client):
        due, earlier = time.monotonic() + self.delay, self._sending.get(client)

        async def send():
            await asyncio.sleep(due - time.monotonic())
            if earlier:
                await earlier
            with contextlib.suppress(OSError):
                await client.send(data)

        self._sending[client] = asyncio.create_task(send())


@contextlib.contextmanager
def replica(real, lag):
    """The port of a second API server on the same etcd, which hears it `lag` seconds late."""
    plane = real._control_plane
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with _SlowLink(plane._etcd_port) as link:
        own = {"--etcd-servers": f"http://127.0.0.1:{link.port}", "--secure-port": port}
        flags = psutil.Process(plane.processes.running["kube-apiserver"].pid).cmdline()
        command = [flag for flag in flags if flag.partition("=")[0] not in own]
        command += [f"{name}={value}" for name, value in own.items()]

        def is_ready():
            with contextlib.suppress(Exception), real.client(port=port) as api:
                headers = {"Authorization": f"Bearer {real.token}"}
                url = f"https://127.0.0.1:{port}/readyz"
                pool = api.rest_client.pool_manager
                return pool.request("GET", url, headers=headers, retries=False).status == 200

        try:
            plane.processes.start("replica", command, is_ready)
            link.delay = lag
            yield port
        finally:
            plane.processes.kill("replica")
