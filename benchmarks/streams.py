"""The two subjects that most sections compare."""

from contextlib import closing

from .subject import Tally, expect

STOCK = "stock `Watch`"


def stock(load, deserialize=True, keep=False):
    from kubernetes.watch import Watch

    function, tally = load.connect(), Tally(load, _form(load, deserialize))
    with closing(
        Watch().stream(function, deserialize=deserialize, **load.watch_arguments)
    ) as events:
        return tally.consume(_kept(events) if keep else events)


def ours(load, deserialize=True, keep=False, **options):
    from resilient_watch import ResilientWatch

    fields = "metadata" if options.get("metadata_only") else None
    function, tally = load.connect(), Tally(load, _form(load, deserialize), fields)
    watch = ResilientWatch(**options)
    with closing(watch.stream(function, deserialize=deserialize, **load.watch_arguments)) as events:
        figures = tally.consume(_kept(events) if keep else events)
    expect("retries and relists", (watch.status.retries, watch.status.relists), (0, 0))
    return figures


def _kept(events):
    """As in a program that folds the events into a dict."""
    objects = {}
    for event in events:
        objects[event["object"].metadata.name] = event["object"]
        yield event


def _form(load, deserialize):
    return "model" if deserialize and load.call[0] != "CustomObjectsApi" else "dict"
