"""Objects other than pods. Each function takes a number and the name of a collection."""

import base64
import random
import string

from .objects import WORDS, digest, ip, timestamp, uid

_GROUP = "bench.example.com"
_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
GUITARS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"guitars.{_GROUP}"},
    "spec": {
        "group": _GROUP,
        "scope": "Namespaced",
        "names": {"plural": "guitars", "kind": "Guitar"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": _ANYTHING},
            }
        ],
    },
}
ERAS = 6


def config_map(number, namespace):
    return _manifest("ConfigMap", number, namespace, data={"level": str(number)})


def secret(number, namespace):
    noise = random.Random(number).randbytes(1_000_000)
    return _manifest("Secret", number, namespace, data={"blob": base64.b64encode(noise).decode()})


def node(number, collection):
    rng = random.Random(number)
    name, since = f"{collection}-{number}", timestamp(1_750_000_000 + rng.randrange(5_000_000))
    labels = {
        "collection": collection,
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/zone": f"eu-west-1{rng.choice('abc')}",
    }
    room = {
        "cpu": str(rng.choice((8, 16, 64))),
        "memory": f"{rng.randrange(10**8)}Ki",
        "pods": "110",
    }
    conditions = [
        {
            "type": kind,
            "status": str(kind == "Ready"),
            "reason": f"Kubelet{kind}",
            "lastHeartbeatTime": since,
            "lastTransitionTime": since,
        }
        for kind in ("MemoryPressure", "DiskPressure", "PIDPressure", "Ready")
    ]
    images = [
        {
            "names": [f"images.example.com/{word}@sha256:{digest(random.Random(word))}", word],
            "sizeBytes": random.Random(word).randrange(10**9),
        }
        for word in rng.sample(WORDS, 30)
    ]
    status = {
        "capacity": room,
        "allocatable": room,
        "conditions": conditions,
        "addresses": [{"type": "InternalIP", "address": ip(0xF00000 + number)}],
        "nodeInfo": {"machineID": digest(rng)[:32], "systemUUID": uid(rng), "bootID": uid(rng)},
        "images": images,
    }
    spec = {"providerID": f"cloud://{digest(rng)[:17]}"}
    metadata = {"name": name, "labels": labels}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }


def event(number, namespace):
    rng = random.Random(number)
    app, when = rng.choice(WORDS), timestamp(1_750_000_000 + number)
    pod = {"kind": "Pod", "namespace": namespace, "name": f"{app}-{number}", "uid": uid(rng)}
    return _manifest(
        "Event",
        number,
        namespace,
        involvedObject=pod,
        reason=rng.choice(("Pulled", "Created", "Started", "Unhealthy")),
        message=f"Image images.example.com/{app} was pulled in {rng.randrange(9000)} ms",
        source={"component": "kubelet", "host": f"worker-{rng.randrange(500)}"},
        firstTimestamp=when,
        lastTimestamp=when,
        count=rng.randint(1, 20),
        type="Normal",
    )


def guitar(number, namespace):
    rng = random.Random(number)
    spec = {
        "serial": uid(rng),
        "year": rng.randrange(1950, 2025),
        "strings": [{"note": note, "gauge": rng.randrange(9, 56)} for note in "EADGBE"],
        "settings": {word: rng.randrange(100) for word in rng.sample(WORDS, 8)},
    }
    return _manifest("Guitar", number, namespace, apiVersion=f"{_GROUP}/v1", spec=spec)


def drifting(number, namespace):
    """A ConfigMap in the first of `ERAS`. Two eras have neither a key nor a word in common."""
    return _manifest("ConfigMap", number, namespace, data=_era_data(number, 0))


def drift(number, era):
    """The merge patch that brings a `drifting` object from the era before into `era`."""
    return {"data": dict.fromkeys(_era_data(number, era - 1)) | _era_data(number, era)}


def _era_data(number, era):
    shared, own = random.Random(f"era {era}"), random.Random(f"{era} {number}")

    def word():
        return "".join(shared.choices(string.ascii_lowercase, k=10))

    data = {word(): " ".join(word() for _ in range(8)) for _ in range(10 + 4 * era)}
    return data | {key: digest(own) for key in own.sample(sorted(data), 2)}


def _manifest(kind, number, namespace, **fields):
    metadata = {"name": f"{kind.lower()}-{number}", "namespace": namespace}
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}
