"""CPU per write, for the ways in which several consumers or sources share a process."""

from .. import objects, paced
from ..bench import Subject
from ..report import Row

_PLAIN = "one plain stream"
_ONE, _FIFTY = "`SharedInformer`, 1 handler", "`SharedInformer`, 50 handlers"
_INTERVAL = 0.01


def run(bench):
    peers = {
        _PLAIN: Subject(paced.ours),
        _ONE: Subject(paced.shared_informer),
        _FIFTY: Subject(paced.shared_informer, subscribers=50),
    }
    cases = {
        "`stream_all`, 2 sources": (Subject(paced.stream_all), _PLAIN),
        "`shared=True`, 1 stream": (Subject(paced.ours, shared=True), _PLAIN),
        "`shared=True`, 50 streams": (Subject(paced.ours, streams=50, shared=True), _PLAIN),
        "Informer, 1 subscriber": (Subject(paced.informer), _ONE),
        "Informer, 50 subscribers": (Subject(paced.informer, subscribers=50), _FIFTY),
        "The same, `compact=False`": (
            Subject(paced.informer, subscribers=50, compact=False),
            _FIFTY,
        ),
    }
    subjects = peers | {label: subject for label, (subject, _) in cases.items()}
    writes, pods = bench.size(100, 50), bench.collection(objects.pod, 20)
    results = bench.measure_paced(subjects, bench.few_pods(), pods, writes, _INTERVAL)
    for label, (_, peer) in cases.items():
        yield Row(label, results[label]["cpu"], "µs", peer, results[peer]["cpu"])
    yield f"{writes} writes, {_INTERVAL * 1000:.0f} ms apart"
