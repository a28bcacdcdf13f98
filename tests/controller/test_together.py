"""Several controllers in one process, and an election by itself."""

import asyncio
import signal
import threading

import pytest

from resilient_watch import Controller, Finalizer, LeaderElection, LeadershipLost, aio, run_all
from tests.controller.rig import DRIVERS, PACKAGES, both_drivers, do, on
from tests.controller.tools import Recorder, config_maps, lease
from tests.support.objects import config_map
from tests.support.relay import Relay

only_asyncio = on(DRIVERS[1:])


class Worker:
    """A controller with one key, whose call runs until it is let go."""

    def __init__(self, rig, cluster, namespace="default", port=None, **options):
        self.rig, self.state, self.held = rig, "new", True
        informer = rig.config_maps(cluster, namespace, port)
        self.controller = rig.controller(informer, self.reconcile, **options)
        self.controller.enqueue("key")

    async def reconcile(self, key, obj):
        self.state = "running"
        try:
            await self.rig.until(lambda: not self.held)
        except asyncio.CancelledError:
            self.state = "cancelled"
            raise
        self.state = "done"


def holder(cluster, key="default/lock"):
    return (cluster.get("Lease", key) or {"spec": {}})["spec"].get("holderIdentity")


def election(name="lock", **options):
    return LeaderElection(name, "default", **{"identity": "us", "lease_seconds": 30} | options)


@both_drivers
async def test_controllers_that_share_an_election_lead_together_until_the_last_stops(
    rig, real, namespace
):
    shared, key = LeaderElection("lock", namespace), f"{namespace}/lock"
    one, other = (Worker(rig, real, namespace, election=shared) for _ in "ab")
    one.held = other.held = False
    async with rig.entered(one.controller), rig.entered(other.controller):
        await rig.until(lambda: one.state == other.state == "done")
        identity = holder(real, key)
        await do(one.controller.stop())
        assert (holder(real, key), other.controller.status.leading) == (identity, True)
        assert (shared.leading, one.controller.status.leading) == (True, False)
    assert (holder(real, key) or None, shared.leading) == (None, False)


@both_drivers
async def test_it_campaigns_once_one_controller_has_synced_and_not_before(rig, fake):
    shared = election(api_client=rig.api(fake))
    with Relay(fake.port) as relay, relay.refuse():
        late = Worker(rig, fake, port=relay.port, election=shared)
        prompt = Worker(rig, fake, election=shared)
        prompt.held = False
        await do(late.controller.start())
        await rig.until(lambda: late.controller.status.retries)
        assert not fake.requests
        async with rig.entered(prompt.controller):
            await rig.until(lambda: prompt.state == "done")
        assert (holder(fake), late.state) == ("us", "new")
        await do(late.controller.stop())
    assert not holder(fake)


@pytest.mark.parametrize("cause", ["stop", "error"])
@both_drivers
async def test_run_all_stops_them_all_and_releases_the_lease_after_every_call(rig, fake, cause):
    elected, plain = Worker(rig, fake, election=election()), Worker(rig, fake)
    informer = rig.config_maps(fake)
    third = rig.controller(informer, elected.reconcile)
    running = rig.background(rig.run_all, elected.controller, plain.controller, third)
    await rig.until(lambda: elected.state == plain.state == "running")
    stopping = rig.background(third.stop if cause == "stop" else informer.stop)
    elected.held = False
    await rig.until(lambda: elected.state == "done")
    await rig.sleep(0.2)
    assert (holder(fake), running.done()) == ("us", False)
    plain.held = False
    await rig.result(stopping)
    await rig.until(running.done)
    assert (plain.state, holder(fake) or None) == ("done", None)
    assert ("was stopped before" in str(running.exception())) == (cause == "error")


@both_drivers
async def test_a_lost_lease_cuts_short_only_its_own_controllers(rig, fake):
    lost = []
    loser = Worker(
        rig, fake, election=election(lease_seconds=4, on_lost=lambda: lost.append("lock"))
    )
    keeper = Worker(rig, fake, election=election("kept"))
    running = rig.background(rig.run_all, loser.controller, keeper.controller)
    await rig.until(lambda: loser.state == keeper.state == "running")
    fake.apply(lease("them"))
    await rig.until(lambda: lost)
    await rig.sleep(4 / 6 + 0.2)  # The grace.
    assert (keeper.state, holder(fake, "kept"), running.done()) == ("running", "us", False)
    keeper.held = False
    with pytest.raises(LeadershipLost, match="taken by 'them'"):
        await rig.result(running)
    assert loser.state == ("cancelled" if rig.asynchronous else "running")
    assert (keeper.state, holder(fake), holder(fake, "kept") or None) == ("done", "them", None)
    assert lost == ["lock"]
    loser.held = False


@both_drivers
async def test_a_signal_stops_all_that_run(rig, fake):
    async def reconcile(key, obj):
        await rig.until(lambda: other.status.leading)
        threading.Timer(0.05, signal.pthread_kill, [main, signal.SIGTERM]).start()

    main, before = threading.main_thread().ident, signal.getsignal(signal.SIGTERM)
    one, other = (rig.controller(rig.config_maps(fake), reconcile) for _ in "ab")
    one.enqueue("key")
    if rig.asynchronous:
        await asyncio.gather(one.run(), other.run())
    else:
        run_all(one, other)
    assert (one.status.reconciles, signal.getsignal(signal.SIGTERM)) == (1, before)


def test_run_all_refuses_what_it_cannot_run_before_it_starts_any(fake):
    fresh, used = (Controller(config_maps(fake), Recorder()) for _ in "ab")
    used.stop()
    used.run()
    for arguments, message in [
        ((), "at least one"),
        (([fresh],), "not builtins.list"),
        ((fresh, fresh), "only once"),
        ((fresh, used), "only once"),
    ]:
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            run_all(*arguments)
    assert not fake.requests
    with fresh:
        assert fresh.wait_idle(20)


@pytest.mark.parametrize("other", [(1, 2), (0, 3), None])
def test_an_election_serves_one_shard(fake, other):
    shared = election()
    for _ in "ab":
        Controller(config_maps(fake), Recorder(), election=shared, shard=(0, 2))
    with pytest.raises(ValueError, match="an object of its own"):
        Controller(config_maps(fake), Recorder(), election=shared, shard=other)


@pytest.mark.client
@on(PACKAGES)
async def test_an_election_alone_waits_until_it_leads_and_can_be_used_again(rig, real, namespace):
    async def lead():
        async with rig.entered(alone) as entered:
            terms.append((entered.leading, holder(real, key)))

    terms, key = [], f"{namespace}/lock"
    options = {"identity": "us", "lease_seconds": 3, "api_client": rig.api(real)}
    alone = LeaderElection("lock", namespace, **options)
    real.apply(lease("them", namespace))
    waiting = rig.background(rig.function(lead))
    await rig.sleep(0.1)
    assert (terms, alone.leading) == ([], False)
    real.apply(lease("", namespace))
    await rig.result(waiting)
    assert (holder(real, key) or None, alone.leading) == (None, False)
    await lead()
    assert terms == [(True, "us")] * 2


@both_drivers
async def test_a_block_that_loses_the_lease_is_told_and_raises(rig, fake):
    async def on_lost():
        told.append(alone.leading)

    told, finished = [], []
    alone = election(lease_seconds=4, api_client=rig.api(fake), on_lost=rig.function(on_lost))
    with pytest.raises(LeadershipLost, match="taken by 'them'"):
        async with rig.entered(alone):
            fake.apply(lease("them"))
            await rig.until(lambda: not alone.leading)
            await rig.sleep(0.1)
            finished.append(True)
    await rig.sleep(0.01)  # No cancellation is left over.
    assert (told, bool(finished), holder(fake)) == ([False], not rig.asynchronous, "them")


@both_drivers
async def test_a_block_shares_the_lease_and_the_client_of_its_controllers(rig, fake):
    worker = Worker(rig, fake, election=(shared := election()))
    worker.held = False
    with pytest.raises(KeyError):
        async with rig.entered(shared):
            async with rig.entered(worker.controller):
                await rig.until(lambda: worker.state == "done")
            assert holder(fake) == "us"
            raise KeyError
    assert not holder(fake)


@both_drivers
async def test_an_election_alone_needs_a_client_of_its_kind(rig, fake):
    with pytest.raises(ValueError, match="needs api_client="):
        async with rig.entered(election()):
            pass
    if rig.asynchronous:
        with pytest.raises(TypeError, match="must be an asyncio ApiClient"):
            await election(api_client=fake.client()).__aenter__()


@only_asyncio
async def test_cancelling_run_cancels_the_calls_and_leaves_no_lease_or_task(rig, fake):
    worker = Worker(rig, fake, election=election())
    running = rig.background(worker.controller.run)
    await rig.until(lambda: worker.state == "running")
    running.cancel()
    await rig.until(running.done)
    assert (running.cancelled(), worker.state, holder(fake) or None) == (True, "cancelled", None)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert worker.controller.status.alive


@only_asyncio
async def test_a_cancellation_from_outside_passes_through_an_election(rig, fake):
    async def lead():
        async with alone:
            await asyncio.sleep(60)

    alone = election(api_client=rig.api(fake))
    leading = rig.background(lead)
    await rig.until(lambda: alone.leading)
    leading.cancel()
    await rig.until(leading.done)
    assert (leading.cancelled(), holder(fake) or None) == (True, None)


@only_asyncio
async def test_a_call_that_awaits_something_cancelled_fails_and_ends_no_worker(rig, fake):
    async def reconcile(key, obj):
        if not controller.status.failures:
            (future := asyncio.Future()).cancel()
            await future
        await controller.stop()

    fake.apply(config_map("a"))
    controller = rig.controller(rig.config_maps(fake), reconcile, workers=1)
    await controller.run()
    assert (controller.status.reconciles, controller.status.failures) == (2, 1)


@only_asyncio
async def test_blocking_and_asyncio_parts_do_not_mix(rig, fake):
    async def reconcile(key, obj):
        return None

    ours, blocking = rig.config_maps(fake), config_maps(fake)
    sleepy, awaited = (Finalizer("example.com/f", each) for each in (Recorder(), reconcile))
    for make, message in [
        (lambda: aio.Controller(blocking, reconcile), "expected a resilient_watch.aio.Informer"),
        (lambda: aio.Controller(ours, reconcile).owns(blocking), "resilient_watch.aio.Informer"),
        (lambda: aio.Controller(ours, Recorder()), "reconcile must .* that is async"),
        (lambda: aio.Controller(ours, reconcile, finalizer=sleepy), "cleanup must .* is async"),
        (lambda: aio.Controller(ours, reconcile, when=reconcile), "when must .* not async"),
        (lambda: Controller(ours, Recorder()), "expected a resilient_watch.Informer"),
        (lambda: Controller(blocking, Recorder(), finalizer=awaited), "cleanup must .* not async"),
        (lambda: run_all(aio.Controller(ours, reconcile)), "of its own package"),
    ]:
        with pytest.raises(TypeError, match=message):
            make()
    assert (aio.Finalizer, aio.LeaderElection) == (Finalizer, LeaderElection)
