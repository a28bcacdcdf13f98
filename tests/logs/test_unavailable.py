"""A log that is unavailable is not finished, and a warning of lost lines has a cause."""

import importlib
import inspect
import shutil
import socket
from contextlib import closing, nullcontext, suppress

import pytest
from tenacity import wait_fixed

from tests.logs.stage import EVERY_ACCESS, scenario
from tests.support.processes import Processes
from tests.support.waiting import eventually

NO_INOTIFY = "failed to create fsnotify watcher: too many open files"
NO_CONTAINER = "unable to retrieve container logs for containerd://0a1b"
NGINX = """
user root root;  # Ignored unless we are root. Some builds default to a group that Debian lacks.
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {
        listen 127.0.0.1:%d ssl; ssl_certificate %s; ssl_certificate_key %s;
        location / { proxy_pass https://127.0.0.1:%d; }
    }
}
"""


def retried(log, text):
    return any(text in str(error) for error in log.retried)


@scenario(*EVERY_ACCESS, {"exits": True})
def test_a_kubelet_that_restarts_loses_no_line(stage, exits=False, **how):
    stage.app.write("one\n")
    stage.node.starting = True
    log = stage.follow(**how)
    eventually(lambda: log.retried or not log.running)
    stage.node.starting = False
    log.has("one\n")
    stage.node.starting, seen = True, len(log.retried)
    with stage.relay.refuse():
        stage.app.write("two\n")
        if exits:
            stage.app.exit()
    eventually(lambda: retried_since(log, seen, 404) or not log.running)
    stage.node.starting = False
    stage.app.exit()
    log.ends_with("one\ntwo\n")
    assert log.losses == []


def retried_since(log, seen, code):
    return any(getattr(error, "status", None) == code for error in log.retried[seen:])


@scenario(*EVERY_ACCESS)
def test_a_missing_node_object_is_not_a_deleted_pod(stage, **how):
    stage.app.write("one\n")
    log = stage.follow(**how)
    log.has("one\n")
    node = stage.cluster.request("GET", f"/api/v1/nodes/{stage.node.name}")
    stage.cluster.delete("Node", stage.node.name)
    stage.relay.reset()
    eventually(lambda: retried_since(log, 0, 404) or not log.running)
    stage.cluster.apply(node | {"metadata": {"name": stage.node.name}})
    stage.app.write("two\n")
    log.has("one\ntwo\n")


@pytest.mark.client
@scenario(*EVERY_ACCESS, {"tail_lines": 1})
def test_a_pod_without_a_node_is_waited_for(stage, **how):
    pod = stage.node.create(stage.namespace, f"{stage.name}-pending")
    stage.follow(pod.name, timeout_seconds=3, **how).ends_with("")
    log = stage.follow(pod.name, **how)
    eventually(lambda: log.warnings or not log.running)
    assert (log.running, log.retried, log.watch.status.synced) == (True, [], False)
    pod.schedule()
    eventually(lambda: retried(log, "waiting to start") or not log.running)
    pod["app"].write("one\ntwo\n")
    pod.start()
    pod["app"].exit()
    log.ends_with("one\ntwo\n")


@scenario()
def test_a_pod_that_fails_without_a_node_is_a_clean_end(stage):
    pod = stage.node.create(stage.namespace, f"{stage.name}-pending")
    log = stage.follow(pod.name)
    eventually(lambda: log.warnings or not log.running)
    path = f"/api/v1/namespaces/{stage.namespace}/pods/{pod.name}/status"
    failed = {"status": {"phase": "Failed"}}
    stage.cluster.request("PATCH", path, failed, "application/merge-patch+json")
    log.ends_with("")


@scenario()
def test_a_container_that_has_yet_to_start_on_its_node_is_refused_at_once(stage):
    pod = stage.node.create(stage.namespace, f"{stage.name}-pending")
    pod.schedule()
    assert stage.follow(pod.name).join().error.status == 400


@scenario(*EVERY_ACCESS, {"tail_lines": 1})
def test_an_error_in_the_body_is_reported_and_retried(stage, **how):
    text = "one\n" if "tail_lines" in how else "zero\none\n"
    stage.app.write("zero\none\n")
    stage.node.open_error = NO_CONTAINER
    log = stage.follow(**how)
    eventually(lambda: retried(log, NO_CONTAINER) or not log.running)
    stage.node.open_error, stage.node.follow_error = None, NO_INOTIFY
    log.has(text)
    eventually(lambda: sum(NO_INOTIFY in str(e) for e in log.retried) > 2 or not log.running)
    assert NO_INOTIFY in str(log.watch.status.last_error)
    stage.node.follow_error = None
    stage.app.write("two\n")
    stage.app.exit()
    log.ends_with(text + "two\n")
    assert log.losses == []


@scenario({"text": "one\n"}, {"text": "one\nlast"})
def test_an_error_after_the_whole_log_of_a_finished_run_is_not_a_line(stage, text):
    stage.app.write(text)
    stage.app.exit()
    stage.node.follow_error = NO_INOTIFY
    log = stage.follow()
    log.ends_with(text)
    assert retried(log, NO_INOTIFY)
    assert log.losses == []


@scenario(
    {"name": "Stdout", "text": "out\n"},
    {"name": "Stderr", "text": "err\nlast"},
    {"name": "Stdout", "text": "out\n", "since_seconds": 60},
    {"name": "Stdout", "text": "out\n", "wrapped": True},
)
def test_one_of_stdout_and_stderr_is_followed_to_its_end(stage, name, text, **how):
    read = importlib.import_module(f"{stage.package}.client").CoreV1Api.read_namespaced_pod_log
    if "stream" not in inspect.signature(read).parameters and "stream:" not in read.__doc__:
        return  # Client 31 has no such argument.
    log = stage.follow(stream=name, **how)
    stage.until_followed(log)
    if "stream" not in stage.follows()[0]:
        return  # Nor have servers before 1.32.
    stage.app.write("out\n")
    stage.app.write("err\n", stream="Stderr")
    eventually(lambda: log.lines)
    with stage.relay.refuse():
        stage.app.write("last", stream="Stderr")
        stage.app.restart()
        stage.app.write("of the next run\n", stream=name)
    log.ends_with(text)
    assert log.losses == []


@scenario(*EVERY_ACCESS, {"age": 3600})
def test_a_rotation_and_then_quiet_is_no_reason_to_warn(stage, age=0, **how):
    log = stage.follow(_request_timeout=3, **how)
    stage.until_followed(log)
    stage.app.write("one\n", age=age)
    log.has("one\n")
    stage.app.rotate()
    seen = len(stage.follows())
    eventually(lambda: len(stage.follows()) >= seen + 2)
    stage.app.write("two\n")
    stage.app.exit()
    log.ends_with("one\ntwo\n")
    assert log.losses == []


@scenario({"link": "dead"}, {"link": "cut"})
def test_a_rotation_that_hides_lines_warns(stage, link):
    stage.app.write("one\n", age=3600)
    log = stage.follow(_request_timeout=3, backoff=wait_fixed(0.3))
    log.has("one\n")
    with stage.relay.refuse() if link == "cut" else nullcontext(stage.relay.freeze()):
        stage.app.write("lost\n")
        stage.app.rotate()
        stage.app.write(last := "two\n" * (link == "dead"))
        stage.app.exit()
    log.ends_with("one\n" + last)
    assert log.losses == ["the log was rotated during a break"]


@scenario()
def test_a_finished_run_whose_log_stays_unavailable_ends_with_a_warning(stage):
    stage.app.write("one\n")
    log = stage.follow(backoff=wait_fixed(0.3))
    log.has("one\n")
    with stage.relay.refuse():
        stage.app.write("lost\n")
        stage.app.exit()
        stage.node.open_error = NO_CONTAINER
    log.ends_with("one\n")
    assert [NO_CONTAINER in cause for cause in log.losses] == [True]


@scenario(*EVERY_ACCESS, {"unbroken": True})
def test_a_pod_that_is_deleted_during_a_break_warns(stage, unbroken=False, **how):
    stage.app.write("one\n")
    log = stage.follow(**how)
    log.has("one\n")
    with nullcontext() if unbroken else stage.relay.refuse():
        stage.pod.delete()
    log.ends_with("one\n")
    assert log.losses == ([] if unbroken else ["the pod was deleted during a break"])


def test_lines_pass_a_buffering_proxy(real, namespace):
    if not shutil.which("nginx"):
        pytest.skip("nginx is not installed")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    @scenario(*EVERY_ACCESS, {"text": "x" * 99 + "\n", "count": 100})
    def play(stage, text="one\n", count=1, **how):
        stage.app.write(text := text * count)
        log = stage.follow(port=port, **how)
        log.has(text)
        stage.app.write("two\n")
        log.has(text + "two\n")
        eventually(lambda: log.warnings)
        stage.app.exit()
        log.ends_with(text + "two\n")
        assert (log.retried, log.losses) == ([], [])
        assert sum("proxy may be buffering" in each for each in log.warnings) == 1

    with closing(Processes()) as processes:
        key, config = real.ca_file.removesuffix("crt") + "key", processes.directory / "nginx.conf"
        config.write_text(NGINX % (port, real.ca_file, key, real.port))
        command = ["nginx", "-p", processes.directory, "-c", config, "-e", "stderr"]
        processes.start("nginx", command, listens)
        play(real, namespace)
