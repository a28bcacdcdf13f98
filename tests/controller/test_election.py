"""A controller with an election, in one process. test_elector.py has the rules of the Lease."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from kubernetes.client import ApiException

from resilient_watch import Controller, LeaderElection, LeadershipLost
from resilient_watch._protocol.errors import RequestError
from tests.controller.tools import Gate, Recorder, config_maps, lease, writes
from tests.support.leaks import no_leaks
from tests.support.objects import config_map
from tests.support.waiting import eventually
from tests.transport.tools import lease_client


def elected(cluster, reconcile, namespace="default", seconds=3, **options):
    election = LeaderElection("lock", namespace, identity="us", lease_seconds=seconds)
    return Controller(config_maps(cluster, namespace), reconcile, election=election, **options)


def wait_for_reads(fake, count):
    def reads():
        return sum(request.path.endswith("/leases/lock") for request in fake.requests)

    before = reads()
    eventually(lambda: reads() >= before + count)


@pytest.mark.client
def test_the_lease_is_taken_renewed_and_released(cluster, namespace):
    def spec():
        return cluster.get("Lease", f"{namespace}/lock")["spec"]

    with elected(cluster, Recorder(), namespace, seconds=5.5) as controller:
        eventually(lambda: controller.status.leading)
        first = spec()
        eventually(lambda: spec()["renewTime"] != first["renewTime"])
    assert (first["holderIdentity"], first["leaseDurationSeconds"]) == ("us", 6)
    assert not spec().get("holderIdentity")
    assert spec()["acquireTime"] == first["acquireTime"]


def test_a_standby_keeps_its_cache_warm_and_calls_nothing(fake):
    fake.apply(config_map("a"))
    fake.apply(lease("them"))
    with elected(fake, calls := Recorder(), seconds=1) as controller:
        wait_for_reads(fake, 2)
        status = controller.status
    assert (status.healthy, status.objects, status.leading) == (True, 1, False)
    assert not calls.calls
    assert not writes(fake)


def test_a_leader_whose_lease_is_taken_raises_and_leaves_the_lease_alone(fake):
    controller = elected(fake, Recorder(lambda *_: fake.apply(lease("them")) and None))
    controller.enqueue("a")
    with pytest.raises(LeadershipLost, match="taken by 'them'"):
        controller.run()
    assert not controller.status.alive
    assert fake.get("Lease", "lock")["spec"]["holderIdentity"] == "them"


@pytest.mark.client
def test_on_a_frozen_connection_run_raises_though_a_call_hangs(fake):
    fake.apply(config_map("a"))
    controller = elected(fake, calls := Recorder(gate := Gate()))
    with ThreadPoolExecutor() as pool:
        running = pool.submit(controller.run)
        calls.wait("a")
        with fake.freeze(), pytest.raises(LeadershipLost, match="not renewed in time"):
            running.result(6)
    assert controller.status.longest_running_seconds
    assert not controller.status.leading
    gate.open()


def test_the_lease_is_renewed_until_the_last_call_has_finished(fake):
    def reconcile(key, obj):
        controller.stop()
        wait_for_reads(fake, 2)
        holders.append(fake.get("Lease", "lock")["spec"]["holderIdentity"])

    holders = []
    controller = elected(fake, reconcile)
    controller.enqueue("a")
    controller.run()
    assert holders == ["us"]
    assert not fake.get("Lease", "lock")["spec"].get("holderIdentity")


def test_a_standby_forgets_old_deletions_but_reconciles_recent_ones(fake):
    fake.apply(lease("them"))
    fake.apply(config_map("stays"))
    with elected(fake, calls := Recorder(), seconds=1, workers=1) as controller:
        controller.enqueue("asked")
        for name, depth in ("old", 2), ("recent", 3):
            fake.apply(config_map(name))
            eventually(lambda: controller.status.queue_depth == 3)
            fake.delete("ConfigMap", name)
            eventually(lambda: controller.status.objects == 1)
            eventually(lambda depth=depth: controller.status.queue_depth == depth)
        fake.apply(lease(""))
        assert calls.wait("recent") is None
    assert set(calls.names()) == {"stays", "asked", "recent"}


def test_each_shard_has_a_lease_of_its_own(fake):
    with elected(fake, Recorder(), shard=(0, 2)) as a, elected(fake, Recorder(), shard=(1, 2)) as b:
        eventually(lambda: a.status.leading and b.status.leading)
    assert [each["metadata"]["name"] for each in fake.list("Lease")] == ["lock-0", "lock-1"]


def test_a_role_without_leases_is_an_error_at_once(real, namespace):
    election = LeaderElection("lock", namespace, api_client=real.client(real.user([], namespace)))
    with pytest.raises(ApiException, match="leases") as raised:
        Controller(config_maps(real, namespace), Recorder(), election=election).run()
    assert raised.value.status == 403


@pytest.mark.client
@pytest.mark.parametrize(("code", "requests"), [(429, 1), (503, 1), (401, 2)])
def test_a_request_has_no_hidden_retries(fake, code, requests):
    rest = lease_client(fake.client())
    with fake.fail(code, retry_after=30), pytest.raises(RequestError) as raised:
        rest.request("GET", "/api/v1/namespaces/default", None, 10)
    rest.close()
    assert (raised.value.code, len(fake.requests)) == (code, requests)


@pytest.mark.client
def test_a_request_ends_on_time_even_if_renewing_credentials_hangs(fake):
    api, gate = fake.client(token="old"), Gate()
    api.configuration.refresh_api_key_hook = lambda configuration: gate(None, None)
    with no_leaks():
        with pytest.raises(RequestError) as raised:
            lease_client(api).request("DELETE", "/api/v1/namespaces/none", None, 0.1)
        gate.open()
    assert raised.value.timed_out
    assert not fake.requests
