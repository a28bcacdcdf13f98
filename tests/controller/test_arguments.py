import pytest

from resilient_watch import Controller, Finalizer, Informer, LeaderElection
from tests.controller.tools import config_maps

FINALIZER = Finalizer("example.com/f", lambda key, obj: None)
ELECTION = LeaderElection("lease", "default")


def reconcile(key, obj):
    return None


async def asynchronous(key, obj):
    return None


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"informer": print}, TypeError, "expected a resilient_watch.Informer"),
        ({"reconcile": None}, TypeError, r"reconcile must be a function of \(key, obj\)"),
        ({"reconcile": lambda obj: None}, TypeError, "too many positional"),
        ({"reconcile": asynchronous}, TypeError, "not async"),
        ({"when": lambda obj: True}, TypeError, r"when must be a function of \(old, new\)"),
        ({"workers": 0}, ValueError, "workers must be"),
        ({"finalizer": "example.com/f"}, TypeError, "must be a Finalizer"),
        ({"election": "lease"}, TypeError, "must be a LeaderElection"),
        ({"election": LeaderElection("a", "b", api_client="c")}, TypeError, "must be a kubernetes"),
        *[({"shard": s}, ValueError, "shard must") for s in [(3, 3), (-1, 3), ("0", 3), 1, (0,)]],
    ],
)
def test_a_bad_argument_is_named(fake, arguments, error, message):
    with pytest.raises(error, match=message):
        Controller(**{"informer": config_maps(fake), "reconcile": reconcile} | arguments)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Finalizer("cleanup", reconcile), "has a domain"),
        (lambda: Finalizer("example.com/a b", reconcile), "has a domain"),
        (lambda: LeaderElection("My/Lease", "default"), "Lease's name"),
        (lambda: LeaderElection("lease", None), "Lease's namespace"),
        (lambda: LeaderElection("lease", "default", identity=""), "identity"),
        (lambda: LeaderElection("lease", "default", lease_seconds=0), "lease_seconds"),
    ],
)
def test_a_bad_setting_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("key", [("default", "a"), "", "default/", "/a", "a/b/c"])
def test_enqueue_refuses_what_is_no_key(fake, key):
    with pytest.raises((TypeError, ValueError), match="namespace/name"):
        Controller(config_maps(fake), reconcile).enqueue(key)


@pytest.mark.parametrize("option", [{"finalizer": FINALIZER}, {"election": ELECTION}])
def test_the_default_configuration_never_stands_in_for_a_hidden_client(option):
    with pytest.raises(ValueError, match="needs api_client="):
        Controller(Informer(lambda **kwargs: None), reconcile, **option)


@pytest.mark.parametrize("field", ["finalizers", "deletionTimestamp", "ownerReferences"])
def test_a_transform_that_drops_what_the_controller_reads_is_refused(fake, field):
    def transform(obj):
        obj["metadata"].pop(field, None)
        return obj

    informer = config_maps(fake, transform=transform)
    with pytest.raises(ValueError, match=f"drops or changes {field}"):
        Controller(informer, reconcile, finalizer=FINALIZER).owns(informer)


def test_a_transform_that_cannot_be_checked_is_refused(fake):
    informer = config_maps(fake, transform=lambda obj: obj | {"size": int(obj["data"]["v"])})
    with pytest.raises(ValueError, match="raised TypeError on a sample"):
        Controller(informer, reconcile, finalizer=FINALIZER)
