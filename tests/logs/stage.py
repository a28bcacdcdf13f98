"""Runs one scenario on each client package, side by side."""

import asyncio
import functools
import importlib
import importlib.util
import io
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import resilient_watch
import resilient_watch.aio
from tests.support.kubelet import Kubelet
from tests.support.relay import Relay
from tests.support.waiting import eventually

LOGS_ONLY = [{"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}]
EVERY_ACCESS = ({}, {"wrapped": True}, {"logs_only": True})
PACKAGES = ["kubernetes", "kubernetes_asyncio"]
if importlib.util.find_spec("kubernetes.aio"):
    PACKAGES.append("kubernetes.aio")
for _package in PACKAGES:  # Here, since importing one package from several threads can deadlock.
    importlib.import_module(f"{_package}.client").CoreV1Api  # noqa: B018


_this_thread = threading.local()


def _note_warning(record):
    """A logging filter that gives each loop the warnings of its own thread."""
    if record.levelno >= logging.WARNING:
        getattr(_this_thread, "warnings", []).append(record.getMessage())
    return True


logging.getLogger("resilient_watch").addFilter(_note_warning)


def wrap(v1):
    func = v1.read_namespaced_pod_log
    # The newest generated functions take no `_preload_content`, and have a twin instead.
    twin = getattr(v1, "read_namespaced_pod_log_without_preload_content", None)

    @functools.wraps(func)
    def wrapper(*args, _preload_content, **kwargs):
        return twin(*args, **kwargs) if twin else func(*args, _preload_content=False, **kwargs)

    return wrapper


class Follower:
    """A loop over a log, on a thread of its own."""

    def __init__(self, package, configure, args, kwargs, *, stock=False, wrapped=False):
        self.lines, self.retried, self.error = [], [], None
        self.warnings = []
        self._backoff = kwargs.pop("backoff", None)
        self._package, self._stock, self._wrapped = package, stock, wrapped
        self._client = importlib.import_module(f"{package}.client")
        self._configuration = configure(self._client.Configuration())
        self._blocking = package == "kubernetes"
        self.watch = None
        self._thread = threading.Thread(target=self._run, args=(args, kwargs), daemon=True)
        self._thread.start()

    def has(self, text):
        """Wait until the lines so far are those of `text`."""
        expected = self._split(text)
        eventually(lambda: len(self.lines) >= len(expected) or not self.running)
        assert (self.lines, self.error) == (expected, None)

    def ends_with(self, text):
        """Wait for the loop to end without an error, having given just the lines of `text`."""
        self.join()
        self.has(text)

    def join(self):
        self._thread.join(60)
        assert not self.running, f"the loop goes on after {self.lines[-5:]}"
        return self

    @property
    def running(self):
        return self._thread.is_alive()

    def stop(self):
        if self.running and not self._stock:
            eventually(lambda: self.watch).stop()

    def _split(self, text):
        lines = io.StringIO(text, newline="\n").readlines()
        return [line.removesuffix("\n") for line in lines] if self._blocking else lines

    @property
    def losses(self):
        """The cause in each warning of lost lines."""
        return [text.partition("lost lines: ")[2] for text in self.warnings if "lost lines" in text]

    def _run(self, args, kwargs):
        _this_thread.warnings = self.warnings
        try:
            if self._blocking:
                with self._client.ApiClient(self._configuration) as api:
                    for line in self._stream(api, args, kwargs):
                        self.lines.append(line)
            else:
                asyncio.run(self._run_async(args, kwargs))
        except Exception as error:
            self.error = error

    async def _run_async(self, args, kwargs):
        async with (
            self._client.ApiClient(self._configuration) as api,
            self._stream(api, args, kwargs) as stream,
        ):
            async for line in stream:
                self.lines.append(line)

    def _stream(self, api, args, kwargs):
        if self._stock:
            watch = importlib.import_module(f"{self._package}.watch").Watch()
            watch.get_return_type = lambda _: "str"  # Or that of `kubernetes.aio` never ends.
        else:
            module = resilient_watch if self._blocking else resilient_watch.aio
            watch = module.ResilientWatch(on_error=self.retried.append, backoff=self._backoff)
        v1 = self._client.CoreV1Api(api)
        func = wrap(v1) if self._wrapped else v1.read_namespaced_pod_log
        stream = watch.stream(func, *args, **kwargs)
        self.watch = watch
        return stream


class Stage(ExitStack):
    """One client package, with a node, a pod and a relay to the API server of its own."""

    def __init__(self, cluster, namespace, package, name):
        super().__init__()
        self.cluster, self.namespace, self.package, self.name = cluster, namespace, package, name

    def start(self, **node):
        self.node = self.enter_context(Kubelet(self.cluster, **node))
        self.relay = self.enter_context(Relay(self.cluster.port))
        self.pod = self.node.run(self.namespace, self.name)
        self.app = self.pod["app"]
        return self

    def follow(
        self,
        name=None,
        *,
        token=None,
        logs_only=False,
        port=None,
        stock=False,
        wrapped=False,
        **kwargs,
    ):
        if logs_only:
            token = self.cluster.user(LOGS_ONLY, self.namespace)
        follower = Follower(
            self.package,
            functools.partial(self.cluster.configure, token=token, port=port or self.relay.port),
            (name or self.name, self.namespace),
            kwargs,
            stock=stock,
            wrapped=wrapped,
        )
        self.callback(follower.stop)
        return follower

    def until_followed(self, log):
        """Wait until the client has had its headers, and the node has nothing more to send."""
        eventually(lambda: self.node.followers and log.watch and log.watch.status.synced)

    def follows(self):
        return [query for query in self.node.requests if "follow" in query]


def side_by_side(play, cases):
    with ThreadPoolExecutor(len(cases)) as pool:
        for future in [pool.submit(play, *case) for case in cases]:
            future.result()


def scenario(*variants, **node):
    """Make a test of `function(stage, **variant)`, for every package and variant at once."""

    def decorate(function):
        def test(real, namespace):
            def play(index, package, variant):
                with Stage(real, namespace, package, f"pod-{index}") as stage:
                    try:
                        function(stage.start(**node), **variant)
                    except AssertionError as error:
                        raise AssertionError(f"{package}, {variant}: {error}") from error

            cases = [(package, variant) for package in PACKAGES for variant in variants or [{}]]
            side_by_side(play, [(index, *case) for index, case in enumerate(cases)])

        test.__name__, test.__doc__ = function.__name__, function.__doc__
        return test

    return decorate
