"""Starting and stopping."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from kubernetes.client import ApiException

from resilient_watch import Controller, Finalizer, LeaderElection
from tests.controller.tools import Gate, Recorder, config_maps, secrets_in
from tests.support.leaks import no_leaks
from tests.support.objects import config_map
from tests.support.relay import Relay
from tests.support.waiting import eventually


def test_nothing_is_reconciled_until_every_informer_has_synced(fake):
    fake.apply(config_map("a"))
    with Relay(fake.port) as relay:
        primary, late = config_maps(fake), config_maps(fake, "kube-system", relay.port)
        controller = Controller(primary, calls := Recorder())
        controller.owns(late)
        with relay.refuse():
            controller.start()
            eventually(lambda: primary.status.synced and late.status.retries >= 3)
            assert not calls.calls
            assert not controller.status.synced
        calls.wait("a")
        controller.stop()


def test_a_stop_leaves_no_thread_or_socket(fake):
    fake.apply(config_map("a"))
    finalizer, election = Finalizer("example.com/f", Recorder()), LeaderElection("l", "default")
    with no_leaks():
        calls = Recorder()
        controller = Controller(config_maps(fake), calls, finalizer=finalizer, election=election)
        controller.owns(secrets_in(fake))
        with controller:
            calls.wait("a")


def test_a_stop_during_the_sync_ends_run_quietly(fake):
    controller = Controller(informer := config_maps(fake), calls := Recorder())
    with fake.freeze(), ThreadPoolExecutor() as pool:
        running = pool.submit(controller.run)
        eventually(lambda: informer.running)
        controller.stop()
        assert running.result(5) is None
    assert not informer.running
    assert not calls.calls


def test_a_stop_that_comes_before_run_is_not_lost(fake):
    controller = Controller(config_maps(fake), Recorder())
    controller.stop()
    controller.run()
    assert not fake.requests


def test_a_stop_waits_for_running_calls_and_starts_no_others(fake):
    for name in "a", "b":
        fake.apply(config_map(name))
    controller = Controller(config_maps(fake), calls := Recorder(gate := Gate()), workers=1)
    controller.start()
    calls.wait("a")
    threading.Timer(0.5, gate.open).start()
    controller.stop()
    assert (controller.status.reconciles, calls.names()) == (1, ["a"])


def test_reconcile_may_stop_its_own_controller(fake):
    for name in "a", "b":
        fake.apply(config_map(name))
    calls = Recorder(lambda key, obj: controller.stop())
    controller = Controller(config_maps(fake), calls, workers=1)
    controller.run()
    assert calls.names() == ["a"]


def test_an_exit_in_reconcile_comes_out_of_run(fake):
    def reconcile(key, obj):
        raise SystemExit(3)

    fake.apply(config_map("a"))
    controller = Controller(config_maps(fake), reconcile)
    with pytest.raises(SystemExit, match="3"):
        controller.run()
    assert not controller.status.alive


@pytest.mark.parametrize("kind", ["lambda", "deletes its arguments", "replaces itself"])
def test_a_stop_in_a_signal_handler_does_not_wait_for_a_lock_that_it_interrupted(fake, kind):
    def deletes(number, frame):
        del number, frame
        controller.stop()

    def replaces(number, frame):
        signal.signal(number, signal.SIG_IGN)
        controller.stop()

    handlers = {"deletes its arguments": deletes, "replaces itself": replaces}
    fake.apply(config_map("a"))
    lock = threading.Lock()
    calls = Recorder(lambda key, obj: None if lock.acquire(timeout=10) else 1 / 0)
    controller = Controller(config_maps(fake), calls)
    former = signal.signal(signal.SIGUSR1, handlers.get(kind, lambda *_: controller.stop()))
    try:
        with lock:
            controller.start()
            calls.wait("a")
            signal.raise_signal(signal.SIGUSR1)
        controller.stop()
    finally:
        signal.signal(signal.SIGUSR1, former)
    assert (controller.status.reconciles, controller.status.failures) == (1, 0)


@pytest.mark.parametrize("arguments", [(), (signal.SIGUSR1, None)])
def test_a_stop_waits_in_a_signal_handler_that_is_called_in_the_ordinary_way(fake, arguments):
    def shut_down(number=None, frame=None):
        controller.stop()

    fake.apply(config_map("a"))
    controller = Controller(config_maps(fake), calls := Recorder(gate := Gate()))
    former = signal.signal(signal.SIGUSR1, shut_down)
    try:
        controller.start()
        calls.wait("a")
        threading.Timer(0.2, gate.open).start()
        shut_down(*arguments)
    finally:
        signal.signal(signal.SIGUSR1, former)
    assert controller.status.reconciles == 1


def test_run_stops_at_sigint_and_puts_the_handlers_back(fake):
    fake.apply(config_map("a"))
    main = threading.main_thread().ident
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    Controller(config_maps(fake), lambda *_: signal.pthread_kill(main, signal.SIGINT)).run()
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before


@pytest.mark.parametrize("method", ["run", "__enter__"])
def test_an_informers_fatal_error_is_raised(fake, method):
    controller = Controller(informer := config_maps(fake), Recorder())
    with fake.fail(403), pytest.raises(ApiException) as raised:
        getattr(controller, method)()
    assert raised.value.status == 403
    assert (controller.status.alive, controller.status.last_error) == (False, raised.value)
    assert not informer.running


def test_it_does_not_go_on_with_the_cache_of_a_stopped_informer(fake, caplog):
    with Controller(informer := config_maps(fake), calls := Recorder()) as controller:
        informer.stop()
        with informer:
            controller.enqueue("default/a")
            eventually(lambda: not controller.status.alive)
    assert "was stopped before its controller" in caplog.text
    assert not calls.calls


def test_an_informer_that_was_running_is_left_running(fake):
    with config_maps(fake) as informer:
        with Controller(informer, Recorder()):
            pass
        assert informer.running


def test_a_shared_informer_runs_until_its_last_controller_stops(fake):
    informer = config_maps(fake)
    with Controller(informer, Recorder()) as first, Controller(informer, calls := Recorder()):
        first.stop()
        fake.apply(config_map("a"))
        calls.wait("a")
    assert not informer.running


def test_a_controller_runs_once_and_is_wired_before_that(fake):
    with Controller(config_maps(fake), Recorder()) as controller:
        with pytest.raises(RuntimeError, match="before the controller starts"):
            controller.owns(secrets_in(fake))
        with pytest.raises(RuntimeError, match="only once"):
            controller.run()
