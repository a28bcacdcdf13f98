"""An operator for the guitars of one namespace.

It reviews each Guitar into its status, keeps a ConfigMap with its setup, and lists it in the shop's
catalog. Kubernetes collects the ConfigMap, which the guitar owns. The catalog is shared, so a
finalizer takes the guitar out of it.
"""

import logging
import os
from typing import Any

from kubernetes import client, config
from probes import serve_probes

import resilient_watch as rw

CATALOG = "guitar-catalog"
TUNINGS = {4: "E A D G", 6: "E A D G B E", 7: "B E A D G B E", 12: "Ee Aa Dd Gg BB EE"}


def review(spec: dict[str, Any]) -> str:
    if spec["strings"] not in TUNINGS:
        return f"Nobody here can tune {spec['strings']} strings."
    return f"A fine {spec['brand']} with {spec['strings']} strings."


def shop(
    api: client.ApiClient, namespace: str, election: rw.LeaderElection | None = None
) -> rw.Controller[Any]:
    def reconcile(key: rw.Key, guitar: Any) -> None:
        """Safe to repeat. Whatever raises here is retried, conflicts included."""
        if guitar is None:
            return
        keep_setup(f"{key.name}-setup", guitar)
        verdict = review(guitar["spec"])
        core.patch_namespaced_config_map(CATALOG, namespace, {"data": {key.name: verdict}})
        status = {"review": verdict, "observedGeneration": guitar["metadata"]["generation"]}
        if guitar.get("status") != status:
            custom.patch_namespaced_custom_object_status(*where, key.name, {"status": status})
            controller.record_event(guitar, "Reviewed", verdict)

    def keep_setup(name: str, guitar: Any) -> None:
        data = {"tuning": TUNINGS.get(guitar["spec"]["strings"], "unknown")}
        owner = rw.owner_reference(guitar)
        wanted: Any = {"metadata": {"name": name, "ownerReferences": [owner]}, "data": data}
        setup: Any = maps.store.get(f"{namespace}/{name}")
        if setup is None:
            core.create_namespaced_config_map(namespace, wanted)
        elif owner not in setup["metadata"].get("ownerReferences", ()):
            raise RuntimeError(f"the ConfigMap {name} exists, and is not this guitar's")
        elif setup.get("data") != data:
            core.replace_namespaced_config_map(name, namespace, setup | {"data": data})

    def unlist(key: rw.Key, guitar: Any) -> None:
        try:
            core.patch_namespaced_config_map(CATALOG, namespace, {"data": {key.name: None}})
        except client.ApiException as error:
            if error.status != 404:  # The catalog goes first when the namespace is deleted.
                raise

    where = "example.com", "v1", namespace, "guitars"
    guitars = rw.Informer(client.CustomObjectsApi(api).list_namespaced_custom_object, *where)
    list_maps = client.CoreV1Api(api).list_namespaced_config_map
    maps = rw.Informer(list_maps, namespace, deserialize=False)
    finalizer = rw.Finalizer("example.com/unlist", unlist)
    controller = rw.Controller(
        guitars, reconcile, when=rw.generation_changed, finalizer=finalizer, election=election
    )
    controller.owns(maps)
    # Through this client, each call sees what the last one wrote, and no request hangs.
    core, custom = client.CoreV1Api(controller.client), client.CustomObjectsApi(controller.client)
    return controller


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # A kubeconfig if there is one, or else the pod's service account.
    config.load_config()  # type: ignore[no-untyped-call]
    namespace = os.environ.get("NAMESPACE", "guitars")
    election = rw.LeaderElection("guitar-operator", namespace)
    controller = shop(client.ApiClient(), namespace, election)
    if address := os.environ.get("POD_IP"):
        serve_probes(controller, address, int(os.environ.get("PROBE_PORT", "8080")))
    controller.run()
