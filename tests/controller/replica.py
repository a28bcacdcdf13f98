"""A controller as a process of its own. It prints "what key time" for all that it does."""

import json
import os
import sys
import time

from kubernetes import client, config

from resilient_watch import Controller, Informer, LeaderElection, LeadershipLost


def note(what, key="-"):
    os.write(1, f"{what} {key} {time.monotonic()}\n".encode())


def main(kubeconfig, namespace, lease_seconds=None, shard=None, again=None, skew=0):
    true_time = time.time
    time.time = lambda: true_time() + skew

    def reconcile(key, obj):
        note("call", key)
        return again

    v1 = client.CoreV1Api(config.new_client_from_config(kubeconfig))
    election = lease_seconds and LeaderElection("lock", namespace, lease_seconds=lease_seconds)
    with Informer(v1.list_namespaced_config_map, namespace) as informer:
        note("synced")
        try:
            Controller(informer, reconcile, election=election, shard=shard).run()
        except LeadershipLost:
            note("lost")


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
