"""Prometheus metrics for watches, informers and controllers. It needs the `metrics` extra."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Protocol

from ._protocol.status import Status

try:
    from prometheus_client.core import (
        CounterMetricFamily,
        GaugeMetricFamily,
        HistogramMetricFamily,
        Metric,
    )
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "resilient_watch.metrics needs prometheus_client, which the extra "
        "resilient_watch[metrics] brings: pip install prometheus_client",
        name=error.name,
    ) from error

__all__ = ["WatchCollector"]

# From a field of the status to its metric's name and help. Only a controller has the last five.
_METRICS = {
    "synced": ("synced", "1 once the first listing has been delivered."),
    "healthy": ("healthy", "1 if synced, and the server was heard from within the silence limit."),
    "alive": ("alive", "0 after a fatal error."),
    "seconds_since_contact": ("contact_age_seconds", "Time since the server was last heard from."),
    "objects": ("objects", "Objects in the cache."),
    "events": ("events_total", "Additions, changes, deletions or log lines delivered."),
    "retries": ("retries_total", "Failures that were retried."),
    "relists": ("relists_total", "Listings that followed lost history."),
    "queue_depth": ("queue_depth", "Keys that wait for a worker."),
    "reconciles": ("reconciles_total", "Calls of reconcile and cleanup that have ended."),
    "failures": ("reconcile_failures_total", "Calls and finalizer writes that failed."),
    "longest_running_seconds": ("longest_reconcile_seconds", "Age of the oldest running call."),
    "leading": ("leading", "1 if this replica is the one that reconciles."),
}


class _HasStatus(Protocol):
    @property
    def status(self) -> Status: ...


class WatchCollector(Collector):
    """Reports the `status` of each source, with its key as the value of the label `name`.

    A scrape takes one snapshot of each, so events cost nothing extra. A registry takes one such
    collector: give it all the sources.

    >>> REGISTRY.register(WatchCollector({"pods": informer, "guitars": controller}))
    """

    def __init__(self, sources: Mapping[str, _HasStatus]) -> None:
        if not isinstance(sources, Mapping):
            raise TypeError("WatchCollector takes a dict, such as {'pods': informer}")
        for name, source in sources.items():
            if not isinstance(name, str) or not name:
                raise TypeError(f"a key is a label's value, so it must be some text, not {name!r}")
            if not isinstance(getattr(source, "status", None), Status):
                raise TypeError(
                    f"{name!r} must be a ResilientWatch, an Informer or a Controller, "
                    f"not {type(source).__name__}"
                )
        self._sources = dict(sources)

    def describe(self) -> Iterator[Metric]:
        """The metrics without their values, so that a registry can refuse a clash of names."""
        yield from map(_family, _METRICS)
        yield _durations_family()

    def collect(self) -> Iterator[Metric]:
        """The metrics as they stand. A field that is None has no sample."""
        statuses = {name: source.status for name, source in self._sources.items()}
        for field in _METRICS:
            family = _family(field)
            for name, status in statuses.items():
                if (value := getattr(status, field, None)) is not None:
                    family.add_metric([name], float(value))
            if family.samples:
                yield family
        histogram = _durations_family()
        for name, status in statuses.items():
            if (durations := getattr(status, "durations", None)) is not None:
                bounds = [*map(str, durations.bounds), "+Inf"]
                buckets = list(zip(bounds, itertools.accumulate(durations.counts), strict=True))
                histogram.add_metric([name], buckets, durations.seconds)
        if histogram.samples:
            yield histogram


def _durations_family() -> HistogramMetricFamily:
    name = "resilient_watch_reconcile_duration_seconds"
    return HistogramMetricFamily(name, "How long reconcile and cleanup took.", labels=["name"])


def _family(field: str) -> CounterMetricFamily | GaugeMetricFamily:
    name, documentation = _METRICS[field]
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"resilient_watch_{name}", documentation, labels=["name"])
