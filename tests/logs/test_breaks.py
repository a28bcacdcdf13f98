"""Pod logs through a real API server, while its link to the client or to the node breaks."""

import time
from datetime import timedelta, timezone

import pytest

from tests.logs.stage import EVERY_ACCESS, scenario
from tests.support.waiting import eventually

SIX = "one\n\nsame\nsame\n42\nlast"
STAMP = len("2001-02-03T04:05:06.123456789Z ")
IN_SECOND_SAME = 4 * STAMP + len("one\n\nsame\nsa")


@pytest.mark.client
@scenario(*EVERY_ACCESS, skew=-7200)
def test_a_line_that_the_link_to_the_node_cuts_comes_whole_and_once(stage, **how):
    stage.app.write(SIX, step=0)
    stage.app.exit()
    stage.node.cuts.append(IN_SECOND_SAME)
    stage.follow(**how).ends_with(SIX)


@scenario(*EVERY_ACCESS)
def test_two_cuts_at_one_byte_are_not_taken_for_the_end(stage, **how):
    stage.app.write(SIX)
    stage.app.exit()
    stage.node.cuts.extend([IN_SECOND_SAME] * 2)
    stage.follow(**how).ends_with(SIX)


@scenario(*EVERY_ACCESS, skew=7200, zone=timezone(timedelta(hours=-5)))
def test_breaks_on_either_link_lose_and_repeat_nothing(stage, **how):
    log, text = stage.follow(**how), ""
    for outage in (stage.relay.refuse, stage.node.link.refuse):
        stage.app.write("same\nsame\n\nhal", step=0)
        log.has(text := text + "same\nsame\n\n")
        with outage():
            stage.app.write("f\nsame\n", step=0)
            seen = len(log.retried)
            eventually(lambda seen=seen: len(log.retried) > seen)
        log.has(text := text + "half\nsame\n")
    stage.app.exit()
    log.ends_with(text)


@scenario()
def test_a_long_log_survives_cuts_on_its_way_to_the_client(stage):
    text = "".join(f"{number // 3} {'x' * (number % 200)}\n" for number in range(20_000))
    log = stage.follow()
    stage.until_followed(log)
    stage.relay.cut_after(700_001)
    stage.app.write(text, step=10**6)
    stage.app.exit()
    log.ends_with(text)
    assert (stage.relay.cuts, len(log.retried)) == (1, 1)


@scenario({"link": "client"}, {"link": "node"})
def test_a_silent_link_is_replaced(stage, link):
    stage.app.write("one\n")
    log = stage.follow(_request_timeout=2)
    log.has("one\n")
    (stage.relay if link == "client" else stage.node.link).freeze()
    stage.app.write("one\n")
    log.has("one\none\n")


@scenario(*EVERY_ACCESS)
def test_a_quiet_container_is_followed_on(stage, **how):
    stage.app.write("one\n", age=3600)
    log = stage.follow(_request_timeout=2, **how)
    eventually(lambda: len(stage.follows()) >= 3)
    stage.app.write("one\n")
    log.has("one\none\n")
    assert log.running


@scenario(
    {"tail_lines": 1, "shown": "same\n"},
    {"tail_lines": 3, "shown": "same\n" * 3},
    {"tail_lines": 3, "shown": "same\n" * 3, "wrapped": True},
    {"tail_lines": 0, "shown": ""},
    {"since_seconds": 300, "shown": "same\n" * 5},
    {"since_seconds": 30, "shown": ""},
    skew=-7200,
)
def test_the_window_applies_once(stage, shown, **arguments):
    stage.app.write("old\n", age=600)
    stage.app.write("same\n" * 5, age=100, step=0)
    log = stage.follow(**arguments)
    stage.until_followed(log)
    log.has(shown)
    with stage.relay.refuse():
        stage.app.write("same\n" * 4, age=50, step=0)
    stage.app.exit()
    log.ends_with(shown + "same\n" * 4)


@scenario({"timestamps": True}, {"limit_bytes": 17}, {"limit_bytes": 150, "timestamps": True})
def test_timestamps_and_limit_bytes_come_out_as_without_a_break(stage, **arguments):
    stage.app.write(SIX)
    stage.app.exit()
    unbroken = stage.follow(**arguments).join()
    stage.node.cuts.append(IN_SECOND_SAME)
    broken = stage.follow(**arguments).join()
    assert (broken.lines, broken.error, len(stage.node.cuts)) == (unbroken.lines, None, 0)
    assert len(broken.lines) >= 5


@scenario(*EVERY_ACCESS)
def test_a_container_that_ends_during_a_break_is_read_to_its_end(stage, **how):
    stage.app.write("one\n")
    log = stage.follow(**how)
    log.has("one\n")
    with stage.relay.refuse():
        stage.app.write("two\nlast")
        stage.app.exit()
    log.ends_with("one\ntwo\nlast")


@scenario(*EVERY_ACCESS, {"report": False}, {"before": ""})
def test_a_restart_during_a_break_ends_the_stream_with_the_old_run(
    stage, report=True, before="one\n", **how
):
    stage.app.write(before)
    log = stage.follow(**how)
    stage.until_followed(log)
    log.has(before)
    with stage.relay.refuse():
        stage.app.write("dying words\n")
        stage.app.restart(report)
        stage.app.write("of the next run\n")
    log.ends_with(f"{before}dying words\n")


@scenario()
def test_a_status_that_lagged_at_the_start_does_not_end_the_stream(stage):
    stage.app.write("of the run before\n")
    stage.app.restart(report=False)
    stage.app.write("one\n")
    log = stage.follow()
    log.has("one\n")
    with stage.relay.refuse():
        stage.pod.report()
        stage.app.write("two\n")
    log.has("one\ntwo\n")


@scenario({"change": "restarts"}, {"change": "pod"})
def test_the_log_of_a_successor_is_never_taken_for_ours(stage, change):
    stage.app.write("one\n")
    log = stage.follow()
    log.has("one\n")
    with stage.relay.refuse():
        if change == "pod":
            stage.pod.delete()
            stage.node.run(stage.namespace, stage.name)["app"].write("of another pod\n")
        for _ in range(2 * (change == "restarts")):
            stage.app.restart()
            stage.app.write("of another run\n")
    log.ends_with("one\n")


@scenario(*EVERY_ACCESS)
def test_a_deleted_pod_is_a_clean_end(stage, **how):
    stage.app.write("one\nlast")
    log = stage.follow(**how)
    log.has("one\n")
    stage.pod.delete()
    log.ends_with("one\nlast")


def test_rotation_loses_only_what_it_moved_during_a_break(real, namespace, caplog):
    @scenario({}, {"wrapped": True})
    def rotate(stage, **how):
        log = stage.follow(**how)
        stage.until_followed(log)
        stage.app.write("one\n")
        stage.app.rotate()
        stage.app.write("two\n")
        log.has("one\ntwo\n")
        with stage.relay.refuse():
            stage.app.write("lost\n")
            stage.app.rotate()
            stage.app.write("three\n")
        stage.app.exit()
        log.ends_with("one\ntwo\nthree\n")

    rotate(real, namespace)
    assert "may have lost lines: the log was rotated during a break" in caplog.text


@scenario()
def test_an_outage_at_the_timeout_is_raised(stage):
    stage.app.write("one\n")
    log = stage.follow(timeout_seconds=4)
    log.has("one\n")
    with stage.relay.refuse():
        assert log.join().error is not None


@scenario()
def test_stop_ends_a_stream_that_waits_on_a_dead_link(stage):
    log = stage.follow()
    stage.until_followed(log)
    with stage.relay.blackhole():
        accepted = stage.relay.accepted
        stage.relay.reset()
        eventually(lambda: stage.relay.accepted > accepted)
        stopped = time.monotonic()
        log.stop()
        log.ends_with("")
        assert time.monotonic() - stopped < 5
