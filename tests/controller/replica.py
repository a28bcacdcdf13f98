"""Two controllers in a process of their own. It prints "what key time" for all that they do."""

import functools
import json
import os
import sys
import time

from resilient_watch import LeaderElection, LeadershipLost
from tests.controller.rig import Rig, do


def note(what, key="-"):
    os.write(1, f"{what} {key} {time.monotonic()}\n".encode())


async def main(rig, server, namespace, lease_seconds, shard=None, again=None, skew=0):
    true_time = time.time
    time.time = lambda: true_time() + skew

    async def reconcile(key, obj):
        note("call", key)
        while os.path.exists(server["gate"]):
            note("held", key)
            await rig.sleep(0.05)
        note("done", key)
        return again

    configuration = rig.client.Configuration(host=server["host"])
    configuration.ssl_ca_cert, configuration.proxy = server["ca"], None
    configuration.api_key = server["api_key"]
    v1 = rig.client.CoreV1Api(rig.adopt(configuration))
    election = LeaderElection("lock", namespace, lease_seconds=lease_seconds)
    controllers = [
        rig.controller(rig.Informer(listing, namespace), reconcile, election=election, shard=shard)
        for listing in (v1.list_namespaced_config_map, v1.list_namespaced_secret)
    ]
    rig.background(rig.function(functools.partial(announce, rig, controllers)))
    try:
        await do(rig.run_all(*controllers))
    except LeadershipLost:
        note("lost")


async def announce(rig, controllers):
    await rig.until(lambda: all(each.status.synced for each in controllers), 120)
    note("synced")


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    Rig(settings.pop("package")).run(functools.partial(main, **settings))
