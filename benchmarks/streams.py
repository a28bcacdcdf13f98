"""The two subjects that most sections compare."""

from contextlib import closing

from .subject import Tally, expect

STOCK = "stock `Watch`"


def stock(load, deserialize=True):
    from kubernetes.watch import Watch

    function, tally = load.connect(), Tally(load, _form(load, deserialize))
    with closing(
        Watch().stream(function, deserialize=deserialize, **load.watch_arguments)
    ) as events:
        return tally.consume(events)


def ours(load, deserialize=True, **options):
    from resilient_watch import ResilientWatch

    fields = "metadata" if options.get("metadata_only") else None
    function, tally = load.connect(), Tally(load, _form(load, deserialize), fields)
    watch = ResilientWatch(**options)
    with closing(watch.stream(function, deserialize=deserialize, **load.watch_arguments)) as events:
        figures = tally.consume(events)
    expect("retries and relists", (watch.status.retries, watch.status.relists), (0, 0))
    return figures


def _form(load, deserialize):
    return "model" if deserialize and load.call[0] != "CustomObjectsApi" else "dict"
