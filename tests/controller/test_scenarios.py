"""Operators on the real server, through both drivers. FULL_SIZE=1 runs them at full size."""

import contextlib
import itertools
import os
import signal
import time
from collections import Counter

import pytest

from resilient_watch import owner_reference
from tests.controller.rig import DRIVERS, SlowRelay, both_drivers, do, on
from tests.controller.tools import secret
from tests.support.objects import config_map, widget
from tests.support.waiting import eventually

FULL = os.environ.get("FULL_SIZE") == "1"
OBJECTS = 500 if FULL else 30
LEASE, SLOW_ANSWER = (15, 4.3) if FULL else (4, 0.4)
DAY = 86400


def job_for(owner):
    pod = {"restartPolicy": "Never", "containers": [{"name": "tune", "image": "tuner"}]}
    metadata = {"generateName": "tune-", "ownerReferences": [owner_reference(owner)]}
    return {"metadata": metadata, "spec": {"template": {"spec": pod}}}


def owner_of(job):
    return [job["metadata"]["ownerReferences"][0]["name"]]


async def make_jobs(rig, real, namespace, group, count, own_client=True):
    """Each widget gets a Job unless the cache has one. Returns the Jobs, and the stale calls."""
    written, stale = {}, []

    async def reconcile(key, obj):
        if obj.get("status") != written.get(key):
            stale.append(key)
        if not jobs.store.by_index("owner", key.name):
            job = await do(batch.create_namespaced_job(namespace, job_for(obj)))
            obj["status"] = written[key] = {"job": job.metadata.name}
            await do(custom.replace_namespaced_custom_object_status(*where, key.name, obj))

    api, where = rig.api(real), (group, "v1", namespace, "widgets")
    widgets = rig.Informer(rig.client.CustomObjectsApi(api).list_namespaced_custom_object, *where)
    controller = rig.controller(widgets, reconcile)
    writer = controller.client if own_client else api
    batch, custom = rig.client.BatchV1Api(writer), rig.client.CustomObjectsApi(writer)
    with SlowRelay(real.port) as relay:
        listing = rig.client.BatchV1Api(rig.api(real, port=relay.port)).list_namespaced_job
        jobs = rig.Informer(listing, namespace, deserialize=False, indexes={"owner": owner_of})
        controller.owns(jobs)
        names = iter(range(count))

        async def add_some():
            """Every widget gets its first call during the fault, so none waits for another's."""
            for number in itertools.islice(names, count // 5):
                real.apply(widget(group, f"w{number}", namespace=namespace))
                await rig.until(lambda number=number: f"{namespace}/w{number}" in written)

        async with rig.entered(controller):
            await add_some()
            relay.lag = 0.3
            await add_some()
            relay.freeze()
            await add_some()
            with relay.refuse():
                await add_some()
            relay.lag = 0
            relay.cut_after(5000)
            await add_some()
            if own_client:
                await rig.settle(controller)
    assert relay.cuts or not own_client
    return Counter(owner_of(job)[0] for job in real.list("Job", namespace)), stale


@both_drivers
async def test_each_object_makes_one_job_while_the_job_watch_lags_freezes_and_is_cut(
    rig, real, namespace, group
):
    jobs, stale = await make_jobs(rig, real, namespace, group, OBJECTS)
    assert jobs == {f"w{number}": 1 for number in range(OBJECTS)}
    assert not stale


@on(DRIVERS[:1])
async def test_the_same_operator_makes_too_many_jobs_with_any_other_client(
    rig, real, namespace, group
):
    jobs, _ = await make_jobs(rig, real, namespace, group, 10, own_client=False)
    assert jobs.total() > 10


@pytest.mark.parametrize("package", DRIVERS)
def test_two_replicas_of_two_controllers_never_lead_at_once(real, namespace, replica, package):
    real.apply(config_map("map", namespace=namespace))
    real.apply(secret("secret", namespace=namespace))
    skews, replicas = itertools.cycle([-DAY, DAY]), []

    def start():
        """Each is always at work while it leads, and has a clock days from the other's."""
        relay = relays.enter_context(SlowRelay(real.port))
        new = replica(package, relay.port, lease_seconds=LEASE, again=0.05, skew=next(skews))
        new.relay = relay
        replicas.append(new)
        eventually(lambda: new.times("synced"), 60)
        return new

    def takes_over(standby):
        eventually(lambda: len(dict(standby.notes("call"))) == 2, 3 * LEASE + 20)
        return standby.times()[0]

    def holder():
        return real.get("Lease", f"{namespace}/lock")["spec"].get("holderIdentity")

    with contextlib.ExitStack() as relays:
        takes_over(leader := start())

        # SIGTERM: the Lease stays until the calls of both controllers have finished.
        standby, identity = start(), holder()
        leader.gate.touch()
        eventually(lambda: len(dict(leader.notes("held"))) == 2)
        leader.process.terminate()
        signalled = time.monotonic()
        eventually(lambda: leader.times("held")[-1] > signalled + LEASE / 4)
        assert (holder(), standby.times()) == (identity, [])
        leader.gate.unlink()
        assert leader.process.wait(20) == 0
        assert len(leader.times("done")) == len(leader.times())
        finished = leader.times("done")[-1]
        assert finished < takes_over(standby) < finished + 3

        # kill -9.
        leader, standby = standby, start()
        killed = time.monotonic()
        leader.process.kill()
        assert killed + LEASE / 2 < takes_over(standby) < killed + LEASE + 3

        # SIGSTOP: when it wakes, it starts no call.
        leader, standby = standby, start()
        leader.gate.touch()  # So that no call is caught between its start and its note.
        eventually(lambda: len(dict(leader.notes("held"))) == 2)
        leader.process.send_signal(signal.SIGSTOP)
        leader.gate.unlink()
        takes_over(standby)
        leader.process.send_signal(signal.SIGCONT)
        assert leader.process.wait(20) == 0
        assert leader.times("lost")

        # A slow server costs the leader nothing, and one that stops answering ends its term.
        leader, standby = standby, start()
        leader.relay.lag = standby.relay.lag = SLOW_ANSWER
        slowed = time.monotonic()
        eventually(lambda: leader.times()[-1] > slowed + LEASE * (2 if FULL else 0.75), 60)
        standby.relay.lag = 0
        with leader.relay.blackhole():
            cut = time.monotonic()
            takeover = takes_over(standby)
            assert leader.process.wait(20) == 0
        assert cut < leader.times()[-1] < leader.times("lost")[0] < takeover

    for earlier, later in itertools.pairwise(replicas):
        assert earlier.times()[-1] < later.times()[0]
