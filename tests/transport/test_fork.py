import subprocess
import sys

PROGRAM = """
import asyncio, os, sys
import kubernetes
from kubernetes_asyncio import client, config
from resilient_watch import aio

async def main(kubeconfig, namespace):
    writer = kubernetes.client.CoreV1Api(kubernetes.config.new_client_from_config(kubeconfig))
    v1 = client.CoreV1Api(await config.new_client_from_config(kubeconfig))
    async with aio.ResilientWatch() as watch:
        watch.stream(v1.list_namespaced_config_map, namespace)
        for name in "abc":
            if name == "c":  # The second event came from an open watch.
                if not (child := os.fork()):
                    sys.exit()  # Which closes the watch, on the selector that both share.
                assert os.waitpid(child, 0)[1] == 0
            writer.create_namespaced_config_map(namespace, {"metadata": {"name": name}})
            await asyncio.wait_for(watch.next(), 15)
        assert watch.status.retries == 0
    await v1.api_client.close()

asyncio.run(main(*sys.argv[1:]))
"""


def test_a_child_that_exits_from_inside_the_loop_leaves_the_parents_watch_open(real, namespace):
    command = [sys.executable, "-c", PROGRAM, real.kubeconfig(), namespace]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr
