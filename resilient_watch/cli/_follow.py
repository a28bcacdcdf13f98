"""The command's main job: find the resource, watch it, and report the connection's state."""

import dataclasses
import functools
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from typing import Any

from kubernetes import dynamic
from kubernetes.client.exceptions import ApiException

from .._cache.checkpoint import CheckpointError
from .._cache.compression import Entry
from .._client.decoding import Event
from .._protocol.selectors import with_name
from ..watch import ResilientWatch
from . import _kubeconfig
from ._access import Access
from ._arguments import Arguments
from ._console import Console
from ._discovery import Resource, resolve
from ._failures import Failure
from ._json_lines import JsonLines
from ._progress import Progress
from ._remote import REMOTE, explain
from ._table import DiffTable, Table

Printer = JsonLines | Table
_HISTORY_LOST = "History was lost. What follows is inferred from a new listing."


class _Client(dynamic.DynamicClient):
    """A dynamic client that skips discovery, renews credentials, and counts listed objects."""

    def __init__(self, access: Access, progress: Progress) -> None:
        super().__init__(access.client, discoverer=lambda *_: None)  # type: ignore[no-untyped-call]
        self._access, self._progress = access, progress

    def request(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        self._access.refresh()
        try:
            response = super().request(method, path, body, **params)
        except ApiException as error:
            if error.status == 401:
                self._access.expire()
            raise
        if params.get("_continue"):  # So the page before this one was full.
            self._progress.objects += params.get("limit", 0)
        else:
            self._progress.objects = 0
        return response


def follow(arguments: Arguments, console: Console) -> None:
    """Returns only when the reader of standard output has closed it."""
    choice = _kubeconfig.load(arguments.kubeconfig, arguments.context)
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="resilient-watch-"))
        access = Access(choice, folder, console)
        api, host = access.client, access.client.configuration.host
        stack.callback(api.rest_client.pool_manager.clear)
        progress = Progress(console, f"Connecting to {host}")
        stack.callback(progress.end)
        client = _Client(access, progress)
        try:
            resource = resolve(client, arguments.resource)
        except REMOTE as error:
            raise Failure(f"cannot use the server {host}: {explain(error)}") from None
        api.rest_client.pool_manager.clear()  # The watch has a connection of its own.

        namespace = _namespace(arguments, resource, choice.namespace)
        subject = _subject(resource, arguments.name, namespace)
        progress.activity = f"Listing {subject}"
        printer = stack.enter_context(closing(_printer(arguments, console, resource, namespace)))
        if arguments.checkpoint:
            printer.flush()  # A row that is held back would be recorded before it is written.
        watch = printer.new_watch(checkpoint=arguments.checkpoint)
        output = _Output(watch, printer, console, progress, subject)
        report = functools.partial(_report_outage, console)
        watch._options = dataclasses.replace(
            watch._options, on_outage=report, on_restored=output.restore
        )
        events = watch.stream(
            _list_function(client, resource),
            namespace=namespace,
            label_selector=arguments.selector or None,
            field_selector=with_name(arguments.field_selector, arguments.name),
            # Together, these mark the end of the first listing with a bookmark.
            send_initial_events=True,
            allow_watch_bookmarks=True,
        )
        stack.enter_context(closing(events))
        console.when_reader_leaves(watch.stop)
        try:
            output.print(events)
        except CheckpointError as error:
            raise Failure(str(error)) from None
        except REMOTE as error:
            raise Failure(f"cannot watch {subject}: {explain(error)}") from None


@dataclasses.dataclass
class _Output:
    """Prints the events, and the notes that go between them."""

    watch: ResilientWatch
    printer: Printer
    console: Console
    progress: Progress
    subject: str
    is_announced: bool = False

    def restore(self, objects: Mapping[str, Entry]) -> None:
        self.printer.restore(objects)
        self._announce(f"{len(objects):,} known from the checkpoint")

    def print(self, events: Iterator[Event]) -> None:
        first = list(itertools.islice(events, 1))  # The progress line stays until this comes.
        self.progress.end()
        relists = 0
        for event in itertools.chain(first, events):
            if event["type"] != "BOOKMARK":
                if "inferred" in event and relists != self.watch.status.relists:
                    relists = self.watch.status.relists
                    self.console.note(_HISTORY_LOST)
                self.printer.show(event)
            elif not self.is_announced:
                self._announce(f"{self.watch.status.objects:,} now")

    def _announce(self, count: str) -> None:
        self.is_announced = True
        self.progress.end()
        self.printer.flush()
        self.console.note(f"Watching {self.subject}: {count}.")


def _report_outage(console: Console, error: Exception | None) -> None:
    if error is None:
        console.note("Reconnected.", "green")
    else:
        console.note(f"Disconnected, and retrying: {explain(error)}", "yellow")


def _printer(
    arguments: Arguments, console: Console, resource: Resource, namespace: str | None
) -> Printer:
    if arguments.output == "json":
        return JsonLines(console)
    table = DiffTable if arguments.diff else Table
    return table(console, resource, namespaces=resource.namespaced and namespace is None)


def _namespace(arguments: Arguments, resource: Resource, default: str) -> str | None:
    if arguments.all_namespaces or not resource.namespaced:
        return None
    namespace = arguments.namespace or default
    if not re.fullmatch(r"[a-z0-9-]+", namespace):
        raise Failure(f"'{namespace}' is no namespace: a name has only a-z, 0-9 and '-'")
    return namespace


def _subject(resource: Resource, name: str | None, namespace: str | None) -> str:
    subject = f"{resource}/{name}" if name else str(resource)
    if not resource.namespaced:
        return subject
    return f"{subject} in namespace {namespace}" if namespace else f"{subject} in all namespaces"


def _list_function(client: _Client, resource: Resource) -> Callable[..., Any]:
    described = dynamic.Resource(  # type: ignore[no-untyped-call]
        prefix="apis" if resource.group else "api",
        group=resource.group,
        api_version=resource.version,
        kind=resource.kind,
        name=resource.plural,
        namespaced=resource.namespaced,
    )
    return functools.partial(client.get, described)
