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

from resilient_watch import Controller, Finalizer, Informer, Key, LeaderElection, generation_changed

GROUP, VERSION, PLURAL = "example.com", "v1", "guitars"
CATALOG = "guitar-catalog"
TUNINGS = {4: "E A D G", 6: "E A D G B E", 7: "B E A D G B E", 12: "Ee Aa Dd Gg BB EE"}
# The client waits for ever by default, and a call that hangs holds its worker.
TIMEOUT = (5, 20)

Guitar = dict[str, Any]


def review(spec: dict[str, Any]) -> str:
    if spec["strings"] not in TUNINGS:
        return f"Nobody here can tune {spec['strings']} strings."
    return f"A fine {spec['brand']} with {spec['strings']} strings."


class Shop:
    def __init__(
        self, api: client.ApiClient, namespace: str, election: LeaderElection | None = None
    ) -> None:
        self.namespace = namespace
        self.core = client.CoreV1Api(api)
        self.custom = client.CustomObjectsApi(api)
        self.config_maps = Informer(self.core.list_namespaced_config_map, namespace)
        self.controller = Controller(
            Informer(self.custom.list_namespaced_custom_object, GROUP, VERSION, namespace, PLURAL),
            self.reconcile,
            when=generation_changed,
            finalizer=Finalizer("example.com/unlist", self.unlist),
            election=election,
        )
        self.controller.owns(self.config_maps)

    def reconcile(self, key: Key, guitar: Guitar | None) -> None:
        """Safe to repeat. Whatever raises here is retried, conflicts included."""
        if guitar is None:
            return
        self.keep_setup(key, guitar)
        verdict = review(guitar["spec"])
        self.write_catalog(key, verdict)
        status = {"review": verdict, "observedGeneration": guitar["metadata"]["generation"]}
        if guitar.get("status") != status:
            address = GROUP, VERSION, self.namespace, PLURAL, key.name
            self.custom.patch_namespaced_custom_object_status(
                *address, {"status": status}, _request_timeout=TIMEOUT
            )

    def unlist(self, key: Key, guitar: Guitar) -> None:
        try:
            self.write_catalog(key, None)
        except client.ApiException as error:
            if error.status != 404:  # The catalog goes first when the namespace is deleted.
                raise

    def write_catalog(self, key: Key, entry: str | None) -> None:
        patch = {"data": {key.name: entry}}
        self.core.patch_namespaced_config_map(
            CATALOG, self.namespace, patch, _request_timeout=TIMEOUT
        )

    def keep_setup(self, key: Key, guitar: Guitar) -> None:
        name = f"{key.name}-setup"
        data = {"tuning": TUNINGS.get(guitar["spec"]["strings"], "unknown")}
        owner = client.V1OwnerReference(
            api_version=f"{GROUP}/{VERSION}",
            kind="Guitar",
            name=key.name,
            uid=guitar["metadata"]["uid"],
            controller=True,
        )
        setup = self.config_maps.store.get(f"{self.namespace}/{name}")
        if setup is None:
            metadata = client.V1ObjectMeta(name=name, owner_references=[owner])
            setup = client.V1ConfigMap(metadata=metadata, data=data)
            self.core.create_namespaced_config_map(self.namespace, setup, _request_timeout=TIMEOUT)
        elif not setup.metadata or owner not in (setup.metadata.owner_references or ()):
            raise RuntimeError(f"the ConfigMap {name} exists, and is not this guitar's")
        elif setup.data != data:
            setup.data = data
            self.core.replace_namespaced_config_map(
                name, self.namespace, setup, _request_timeout=TIMEOUT
            )


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # A kubeconfig if there is one, or else the pod's service account.
    config.load_config()  # type: ignore[no-untyped-call]
    namespace = os.environ.get("NAMESPACE", "guitars")
    shop = Shop(client.ApiClient(), namespace, LeaderElection("guitar-operator", namespace))
    if address := os.environ.get("POD_IP"):
        serve_probes(shop.controller, address, int(os.environ.get("PROBE_PORT", "8080")))
    shop.controller.run()


if __name__ == "__main__":
    main()
