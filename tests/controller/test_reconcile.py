import logging
import random
import threading
import time
from collections import Counter
from functools import partial

import pytest
import tenacity
from kubernetes.client import ApiException, CoreV1Api

from resilient_watch import Controller, Key, Status, generation_changed
from tests.controller.tools import (
    Gate,
    Recorder,
    config_maps,
    define_widgets,
    flush,
    widgets,
    with_metadata,
)
from tests.support.objects import Slim, config_map, facts, widget
from tests.support.waiting import eventually


def value(obj):
    return obj and facts(obj)[3]


def fail(key, obj):
    if key.name == "bad":
        raise ValueError("out of tune")


@pytest.mark.parametrize(
    "options", [{}, {"deserialize": False}, {"return_type": Slim}, {"compact": False}]
)
def test_an_object_is_reconciled_when_found_changed_and_gone(fake, options):
    fake.apply(config_map("a"))
    with Controller(config_maps(fake, **options), calls := Recorder()):
        assert value(calls.wait("a")) == "1"
        fake.apply(config_map("a", "2"))
        assert value(calls.wait("a", 2)) == "2"
        fake.delete("ConfigMap", "a")
        assert calls.wait("a", 3) is None
    assert [(type(call.key), call.key) for call in calls.calls] == [(Key, "default/a")] * 3


def test_under_churn_no_key_runs_twice_at_once_and_each_ends_on_its_final_state(real, namespace):
    names = [f"n{index}" for index in range(24)]
    locks = {name: threading.Lock() for name in names}
    last, final, overlaps, crowds = {}, {}, [], Counter()

    def reconcile(key, obj):
        if not locks[key.name].acquire(blocking=False):
            return overlaps.append(key)
        crowds[sum(lock.locked() for lock in locks.values())] += 1
        time.sleep(random.uniform(0, 0.1))
        last[key.name] = obj and facts(obj)
        locks[key.name].release()

    def churn(mine):
        rng = random.Random(mine[0])
        for step in range(120):
            name = rng.choice(mine)
            if final.get(name) and rng.random() < 0.2:
                real.delete("ConfigMap", f"{namespace}/{name}")
                final[name] = None
            else:
                final[name] = facts(real.apply(config_map(name, str(step), namespace)))

    with Controller(config_maps(real, namespace), reconcile, workers=8) as controller:
        writers = [threading.Thread(target=churn, args=(names[i::4],)) for i in range(4)]
        for writer in writers:
            writer.start()
        for writer in writers:
            writer.join()
        eventually(lambda: last == final and not controller.status.queue_depth)
    assert last == final
    assert not overlaps
    assert 1 < max(crowds) <= 8


def test_a_burst_during_a_call_brings_one_more_with_the_latest_object(fake):
    fake.apply(config_map("a"))
    calls = Recorder(gate := Gate())
    with Controller(config_maps(fake), calls, workers=1) as controller:
        calls.wait("a")
        for step in range(2, 21):
            fake.apply(config_map("a", str(step)))
        fake.apply(config_map("b"))
        eventually(lambda: controller.status.queue_depth == 1)
        gate.open()
        calls.wait("b")
        flush(fake, calls)
    assert [value(call.obj) for call in calls.of("a")] == ["1", "20"]


def test_a_deletion_in_lost_history_is_reconciled(fake):
    fake.apply(config_map("a"))
    with Controller(config_maps(fake), calls := Recorder()):
        calls.wait("a")
        with fake.refuse():
            fake.delete("ConfigMap", "a")
            fake.expire()
        assert calls.wait("a", 2) is None


def test_a_call_that_returns_seconds_comes_again_after_them(fake):
    fake.apply(config_map("a"))
    answers = iter([0.2, -1, float("inf")])
    with Controller(config_maps(fake), calls := Recorder(lambda *_: next(answers))) as controller:
        calls.wait("a", 3)
    assert calls.calls[1].time - calls.calls[0].time >= 0.2
    assert (controller.status.reconciles, controller.status.failures) == (3, 0)


def test_a_timer_fires_while_the_worker_that_set_it_is_busy(fake):
    gate = Gate()
    calls = Recorder(lambda key, obj: gate(key, obj) if key == "slow" else 0.05)
    with Controller(config_maps(fake), calls, workers=2) as controller:
        controller.enqueue("tick")
        controller.enqueue("slow")
        calls.wait("tick", 5)
        gate.open()
    assert len(calls.of("slow")) == 1


@pytest.mark.parametrize("subresource", [True, False])
def test_a_key_that_records_its_failure_in_the_status_backs_off_and_delays_no_other(
    real, namespace, group, subresource
):
    group = group if subresource else define_widgets(real, status=False)
    path = f"/apis/{group}/v1/namespaces/{namespace}/widgets/bad" + "/status" * subresource

    def reconcile(key, obj):
        if key == f"{namespace}/bad":
            real.request("PATCH", path, {"status": {"failures": 1}}, "application/merge-patch+json")
            fail(key, obj)

    real.apply(widget(group, "bad", namespace=namespace))
    calls, options = Recorder(reconcile), {"workers": 1, "backoff": tenacity.wait_fixed(600)}
    informer = widgets(real, group, field_selector=f"metadata.namespace={namespace}")
    with Controller(informer, calls, **options) as controller:
        eventually(lambda: controller.status.failures)
        flush(real, calls, partial(widget, group, namespace=namespace))
    assert len(calls.of("bad")) == 1


def test_a_change_beyond_the_status_cuts_a_backoff_short(fake):
    with Controller(config_maps(fake), calls := Recorder(fail)) as controller:
        for step in range(14):  # By the last, the backoff is minutes.
            fake.apply(config_map("bad", str(step)))
            eventually(lambda step=step: calls.calls and value(calls.calls[-1].obj) == str(step))
        eventually(lambda: controller.status.failures >= 14)


def test_a_failure_is_logged_as_text_and_without_the_response(fake, caplog):
    def reconcile(key, obj):
        error = ApiException(409, "Conflict")
        error.body, error.headers = '{"message": "stale", "data": "hunter2"}', {"Cookie": "crumb"}
        raise ValueError(obj.data["v"]) from error

    fake.apply(config_map("a", "\x1b[2J\nERROR forged"))
    with Controller(config_maps(fake), reconcile) as controller:
        eventually(lambda: controller.status.failures)
    record = caplog.records[0]
    assert (record.levelno, record.exc_info[0]) == (logging.ERROR, ValueError)
    text = logging.Formatter().format(record)
    assert "'default/a'" in text
    assert "in reconcile" in text
    assert "ApiException: 409 stale" in text
    assert r"ValueError: \x1b[2J\nERROR forged" in text
    assert "hunter2" not in text
    assert "crumb" not in text


@pytest.mark.parametrize("result", [{"data": "hunter2"}, True, "5", float("nan")])
def test_a_result_that_is_not_seconds_is_a_failure_that_says_so(fake, caplog, result):
    fake.apply(config_map("a"))
    with Controller(config_maps(fake), lambda key, obj: result) as controller:
        eventually(lambda: controller.status.failures)
    assert "reconcile must return None or seconds" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("options", [{}, {"return_type": Slim}, {"metadata_only": True}])
def test_generation_changed_skips_status_and_labels_but_not_spec(fake, options):
    make = partial(widget, group := define_widgets(fake))
    fake.apply(make("a"))
    calls = Recorder()
    with Controller(widgets(fake, group, **options), calls, workers=1, when=generation_changed):
        calls.wait("a")
        fake.apply(make("a", labels={"new": "label"}) | {"status": {"ok": True}})
        flush(fake, calls, make)
        assert len(calls.of("a")) == 1
        fake.apply(make("a", "2"))
        calls.wait("a", 2)


@pytest.mark.client
def test_generation_changed_reads_models_and_passes_objects_that_have_none(fake):
    fake.apply(config_map("a"))
    model = CoreV1Api(fake.client()).read_namespaced_config_map
    old, new = model("a", "default"), model("a", "default")
    assert generation_changed(old, new)
    old.metadata.generation = new.metadata.generation = 3
    assert not generation_changed(old, new)
    new.metadata.generation = 4
    assert generation_changed(old, new)


def test_when_sees_old_and_new_but_cannot_hide_a_deletion_or_its_start(fake):
    asked = []

    def never(old, new):
        asked.append((value(old), value(new)))
        return False

    fake.apply(with_metadata(config_map("a"), finalizers=["example.com/other"]))
    with Controller(config_maps(fake), calls := Recorder(), workers=1, when=never):
        calls.wait("a")
        fake.apply(with_metadata(config_map("a", "2"), finalizers=["example.com/other"]))
        flush(fake, calls)
        fake.delete("ConfigMap", "a")
        assert calls.wait("a", 2).metadata.deletion_timestamp
        fake.apply(config_map("a"))
        assert calls.wait("a", 3) is None
    assert asked == [("1", "2")]


def test_an_update_counts_if_when_fails(fake, caplog):
    fake.apply(config_map("a"))
    with Controller(config_maps(fake), calls := Recorder(), when=lambda old, new: 1 / 0):
        calls.wait("a")
        fake.apply(config_map("a", "2"))
        assert value(calls.wait("a", 2)) == "2"
    assert "when failed for 'default/a'" in caplog.text


def test_a_resync_is_reconciled_whatever_when_says(fake):
    fake.apply(config_map("a"))
    with Controller(config_maps(fake, resync=0.05), calls := Recorder(), when=lambda *_: False):
        assert value(calls.wait("a", 3)) == "1"


def test_enqueue_works_before_the_start_and_for_a_key_with_no_object(fake):
    controller = Controller(config_maps(fake), calls := Recorder())
    controller.enqueue("default/early")
    with controller:
        controller.enqueue("default/late")
        assert calls.wait("early") is calls.wait("late") is None


def test_status_tells_the_depth_the_counts_and_the_oldest_call(fake):
    for name in "a", "b", "c":
        fake.apply(config_map(name))
    controller = Controller(config_maps(fake), Recorder(gate := Gate()), workers=1)
    assert not controller.status.synced
    assert not controller.status.leading
    with controller:
        eventually(lambda: controller.status.longest_running_seconds > 0.05)
        busy = controller.status
        gate.open()
        eventually(lambda: controller.status.reconciles == 3)
    assert isinstance(busy, Status)
    assert (busy.queue_depth, busy.reconciles, busy.objects) == (2, 0, 3)
    assert busy.healthy
    assert busy.leading
    done = controller.status
    assert (done.queue_depth, done.longest_running_seconds, done.leading) == (0, 0, False)
    assert done.alive
