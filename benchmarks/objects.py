"""Pods as a busy cluster has them. `pod(n)` is always the same, and no two are alike.

With the managedFields that a server adds, one is about 7 kB of JSON.
"""

import functools
import random
import time
import uuid

WORKLOADS = 48
WORDS = (  # noqa: SIM905
    "audit auth basket billing broker cache catalog checkout courier dispatch export feed fraud "
    "gateway geo import index invoice ledger mailer media metrics notify orders payout pricing "
    "profile quota ranking refund report review search session stock tax tenant ticket upload vault"
).split()
_CONDITIONS = (  # noqa: SIM905
    "PodReadyToStartContainers Initialized Ready ContainersReady PodScheduled"
).split()
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
]


def pod(number, namespace="default"):
    """A manifest with a status. Pods whose numbers differ by `WORKLOADS` are replicas."""
    rng = random.Random(number)
    metadata, spec = _workload(number % WORKLOADS)
    node, born = rng.randrange(500), 1_750_000_000 + rng.randrange(5_000_000)
    host, address = ip(0xF00000 + node), ip(number + 2)
    name = metadata["generateName"] + _suffix(number)
    conditions = [
        {"type": kind, "status": "True", "lastTransitionTime": timestamp(born + rng.randrange(40))}
        for kind in _CONDITIONS
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, **metadata},
        "spec": {**spec, "nodeName": f"worker-{node:03}.eu-west-1.example.net"},
        "status": {
            "phase": "Running",
            "conditions": conditions,
            "hostIP": host,
            "hostIPs": [{"ip": host}],
            "podIP": address,
            "podIPs": [{"ip": address}],
            "startTime": timestamp(born),
            "containerStatuses": [_running(rng, each, born) for each in spec["containers"]],
            "qosClass": "Burstable",
        },
    }


def uid(rng):
    return str(uuid.UUID(int=rng.getrandbits(128), version=4))


def ip(number):
    return f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"


def timestamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def digest(rng):
    return rng.randbytes(32).hex()


def _suffix(number):
    """Five characters that look random, and never repeat: 1,000,003 is coprime to 27."""
    scrambled = (number + 1) * 1_000_003
    return "".join("bcdfghjklmnpqrstvwxz2456789"[scrambled // 27**i % 27] for i in range(5))


@functools.cache
def _workload(number):
    rng = random.Random(f"workload {number}")
    app = f"{WORDS[number % len(WORDS)]}-{rng.choice(('api', 'worker', 'web', 'sync'))}-{number}"
    revision = digest(rng)[:10]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-{revision}"}
    annotations = {
        "checksum/config": digest(rng),
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(rng.randrange(9000, 9999)),
        "kubectl.kubernetes.io/restartedAt": timestamp(1_749_000_000 + rng.randrange(900_000)),
        "example.com/runbook": f"https://wiki.example.com/{rng.choice(WORDS)}/{app}",
        "example.com/commit": digest(rng)[:40],
    }
    metadata = {
        "generateName": f"{app}-{revision}-",
        "labels": {
            "app": app,
            "team": rng.choice(WORDS[:8]),
            "pod-template-hash": revision,
            "app.kubernetes.io/version": f"{rng.randrange(4)}.{rng.randrange(30)}.0",
        },
        "annotations": dict(rng.sample(sorted(annotations.items()), rng.randint(1, 4))),
        "ownerReferences": [
            {**owner, "uid": uid(rng), "controller": True, "blockOwnerDeletion": True}
        ],
    }
    volumes = [
        {"name": "config", "configMap": {"name": f"{app}-config", "defaultMode": 420}},
        {"name": "tls", "secret": {"secretName": f"{app}-tls", "defaultMode": 256}},
        {"name": "scratch", "emptyDir": {"sizeLimit": f"{rng.randint(1, 8)}Gi"}},
        {"name": "data", "persistentVolumeClaim": {"claimName": f"{app}-data"}},
    ]
    volumes = rng.sample(volumes, rng.randint(0, 2))
    volumes.append({"name": "token", "projected": {"sources": _TOKEN_SOURCES, "defaultMode": 420}})
    containers = [_container(rng, app, volumes, main=True)]
    if rng.random() < 0.2:
        sidecar = rng.choice(("proxy", "log-shipper", "exporter"))
        containers.append(_container(rng, sidecar, volumes[-1:], main=False))
    # The server's defaults are spelled out, so that a pod is the same without a server.
    spec = {
        "volumes": volumes,
        "containers": containers,
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": rng.choice((30, 60, 120)),
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": app,
        "serviceAccount": app,
        "securityContext": rng.choice(({}, {"runAsNonRoot": True, "fsGroup": 2000})),
        "schedulerName": "default-scheduler",
        "tolerations": [
            {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
            for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
        ],
        "priority": 0,
        "enableServiceLinks": True,
        "preemptionPolicy": "PreemptLowerPriority",
    }
    if rng.random() < 0.3:
        term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "example.com/rack"}
        preferred = [{"weight": 100, "podAffinityTerm": term}]
        spec["affinity"] = {
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}
        }
    return metadata, spec


def _container(rng, name, volumes, main):
    port = rng.randrange(3000, 9000)
    container = {
        "name": name,
        "image": f"images.example.com/{rng.choice(WORDS)}/{name}:{digest(rng)[:12]}",
        "args": [f"--{word}={rng.randrange(999)}" for word in rng.sample(WORDS, rng.randint(1, 3))],
        "ports": [{"name": "http" if main else "admin", "containerPort": port, "protocol": "TCP"}],
        "env": [
            _variable(rng, word) for word in rng.sample(WORDS, rng.randint(2, 5) if main else 1)
        ],
        "resources": {
            "limits": {"memory": f"{rng.randint(1, 8)}Gi"},
            "requests": {"cpu": f"{50 * rng.randint(1, 19)}m", "memory": "256Mi"},
        },
        "volumeMounts": [
            {"name": each["name"], "readOnly": True, "mountPath": f"/var/run/{each['name']}"}
            for each in volumes
        ],
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
    }
    if main:
        for probe in rng.sample(("livenessProbe", "readinessProbe"), rng.randint(1, 2)):
            container[probe] = _probe(rng, port)
        if rng.random() < 0.5:
            container["securityContext"] = {
                "capabilities": {"drop": ["ALL"]},
                "allowPrivilegeEscalation": False,
            }
    return container


def _variable(rng, word):
    other = rng.choice(WORDS)
    suffix, source = rng.choice(
        (
            ("URL", {"value": f"https://{word}.{other}.svc:{rng.randrange(3000, 9000)}"}),
            ("TIMEOUT_MS", {"value": str(rng.randrange(50, 9000))}),
            ("MODE", {"value": other}),
            ("KEY", {"valueFrom": {"secretKeyRef": {"name": f"{word}-keys", "key": other}}}),
            ("IP", {"valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "status.podIP"}}}),
        )
    )
    return {"name": f"{word.upper()}_{suffix}", **source}


def _probe(rng, port):
    action = rng.choice(
        (
            {"httpGet": {"path": f"/{rng.choice(WORDS)}/health", "port": port, "scheme": "HTTP"}},
            {"tcpSocket": {"port": port}},
            {"exec": {"command": ["/bin/check", f"--port={port}"]}},
        )
    )
    times = {"timeoutSeconds": rng.randint(1, 5), "periodSeconds": rng.choice((5, 10, 30))}
    return {**action, **times, "successThreshold": 1, "failureThreshold": 3}


def _running(rng, container, born):
    image = container["image"]
    status = {
        "name": container["name"],
        "state": {"running": {"startedAt": timestamp(born + rng.randrange(40))}},
        "lastState": {},
        "ready": True,
        "restartCount": 0,
        "image": image,
        "imageID": _image_id(image),
        "containerID": f"containerd://{digest(rng)}",
        "started": True,
    }
    if rng.random() < 0.1:
        times = {"startedAt": timestamp(born), "finishedAt": timestamp(born + rng.randrange(30))}
        crash = {"exitCode": 137, "reason": "OOMKilled", **times}
        status["lastState"] = {
            "terminated": {**crash, "containerID": f"containerd://{digest(rng)}"}
        }
        status["restartCount"] = rng.randint(1, 9)
    return status


@functools.cache
def _image_id(image):
    return f"{image.partition(':')[0]}@sha256:{digest(random.Random(image))}"
