"""One informer over several namespaces, on the real server, with nothing but Roles."""

import asyncio
import contextlib
import functools
import inspect
import threading
import weakref

import kubernetes_asyncio.client
import pytest
from kubernetes import client

from resilient_watch import Controller, Informer, NotSynced, aio
from resilient_watch.informer._handle import InformerHandle
from tests.informer.tools import until
from tests.support.leaks import no_leaks
from tests.support.objects import config_map, widget, widget_definition
from tests.support.relay import Relay
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io"
READ = {"apiGroups": [""], "verbs": ["list", "watch"]}


class Tenants:
    """Namespaces with one ConfigMap each, and a user who may list namespaces."""

    def __init__(self, real, prefix):
        self.real, self.prefix = real, prefix
        self.token = real.user([READ | {"resources": ["namespaces"]}])
        reviews = "/apis/authentication.k8s.io/v1/tokenreviews"
        review = real.request("POST", reviews, {"spec": {"token": self.token}})
        self.user = review["status"]["user"]["username"]

    def add(self, suffix, granted=True):
        name = f"{self.prefix}-{suffix}"
        self.label(name, {})
        self.real.apply(config_map("a", namespace=name))
        if granted:
            self.grant(name)
        self.label(name, {self.prefix: "yes"})
        return name

    def label(self, name, labels):
        metadata = {"name": name, "labels": labels}
        self.real.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    def grant(self, name, allowed=True):
        common = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "reader", "namespace": name}}
        rules = [READ | {"resources": ["configmaps" if allowed else "pods"]}]
        self.real.apply(common | {"kind": "Role", "rules": rules})
        role = {"apiGroup": RBAC, "kind": "Role", "name": "reader"}
        subjects = [{"apiGroup": RBAC, "kind": "User", "name": self.user}]
        self.real.apply(common | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects})
        right = {"resource": "configmaps", "verb": "list", "namespace": name}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        review = {"spec": {"user": self.user, "resourceAttributes": right}}
        eventually(lambda: self.real.request("POST", path, review)["status"]["allowed"] == allowed)


@pytest.fixture
def tenants(real, namespace):
    return Tenants(real, namespace)


async def done(result):
    return await result if inspect.isawaitable(result) else result


@contextlib.asynccontextmanager
async def running(informer):
    await done(informer.start())
    try:
        assert await done(informer.wait_for_sync(20))
        yield informer
    finally:
        await done(informer.stop())


@pytest.fixture(params=["blocking", "asyncio"])
def run(request, real, tenants):
    """Awaits `scenario(Informer class, CoreV1Api of the user)`, which must leave nothing behind."""

    async def main(scenario, port):
        configure = functools.partial(real.configure, token=tenants.token, port=port)
        threads = set(threading.enumerate())
        if request.param == "blocking":
            await scenario(Informer, client.CoreV1Api(real.client(tenants.token, port=port)))
        else:
            module = kubernetes_asyncio.client
            async with module.ApiClient(configure(module.Configuration())) as api:
                await scenario(aio.Informer, module.CoreV1Api(api))
        assert len(asyncio.all_tasks()) == 1
        await until(lambda: {t.name for t in set(threading.enumerate()) - threads} <= {"asyncio_0"})

    return lambda scenario, port=None: asyncio.run(main(scenario, port))


def record(informer):
    """A list of what its handlers hear. They read the store, which must have synced."""
    heard = []

    def hear(what, *objects):
        len(informer.store)
        heard.append((what, objects[-1].metadata.namespace.rpartition("-")[2]))

    informer.subscribe(*(functools.partial(hear, what) for what in "+~-"))
    return heard


def test_listed_namespaces_make_one_store(real, tenants, run):
    web, db, other = (tenants.add(name) for name in ("web", "db", "other"))

    async def scenario(Informer, v1):
        indexes = {"v": lambda obj: [obj.data["v"]]}
        maps = Informer(v1.list_namespaced_config_map, namespaces=[web, db, web], indexes=indexes)
        heard, store = record(maps), maps.store
        for _ in range(2):
            async with running(maps):
                assert list(store) == store.keys_by_index("v", "1") == [f"{web}/a", f"{db}/a"]
                assert (store.select_keys(db), store.select(other)) == ([f"{db}/a"], [])
                assert (store[f"{db}/a"].data, store.get(f"{other}/a")) == ({"v": "1"}, None)
                await until(lambda: len(heard) >= 2)
        heard = record(maps)
        async with running(maps):
            real.apply(config_map("a", "2", db))
            await until(lambda: len(heard) == 3)
            real.delete("ConfigMap", f"{web}/a")
            await until(lambda: len(heard) == 4)
            assert heard == [("+", "web"), ("+", "db"), ("~", "db"), ("-", "web")]
            assert [obj.data for obj in store.by_index("v", "2")] == [{"v": "2"}]
            status = maps.status
            assert (status.healthy, status.objects, status.events) == (True, 1, 4)
            handle = InformerHandle(maps)
            assert (handle.namespaces, handle.progress(other)) == ([web, db], None)
            assert db in handle.progress(db).origin.path
        async with running(Informer(v1.list_namespaced_config_map, namespaces=[])) as empty:
            assert (len(empty.store), empty.running, empty.status.healthy) == (0, True, True)

    run(scenario)


def test_a_listed_namespace_that_is_refused_at_the_start_is_fatal(tenants, run):
    names = [tenants.add("open"), tenants.add("shut", granted=False)]

    async def scenario(Informer, v1):
        maps = Informer(v1.list_namespaced_config_map, namespaces=names)
        heard = record(maps)
        with pytest.raises(Exception, match="403"):
            async with running(maps):
                pass
        assert (maps.status.alive, heard) == (False, [])
        with pytest.raises(NotSynced):
            len(maps.store)

    run(scenario)


def test_a_namespace_that_fails_keeps_its_objects_and_holds_up_no_other(real, tenants, run):
    good, failing = tenants.add("good"), tenants.add("failing")

    async def scenario(Informer, v1):
        func, limit = v1.list_namespaced_config_map, 2
        maps = Informer(func, namespaces=[good, failing], _request_timeout=limit)
        async with running(maps):
            tenants.grant(failing, allowed=False)
            await until(lambda: getattr(maps.status.last_error, "status", 0) == 403)
            real.apply(config_map("b", namespace=failing))
            real.apply(config_map("b", namespace=good))
            await until(lambda: f"{good}/b" in maps.store)
            part = maps._run.reflectors[failing].watcher.stats
            part.contact -= 100 * limit  # As if it had been failing for long.
            await until(lambda: maps.status.healthy)
            assert maps.store.select_keys(failing) == [f"{failing}/a"]
            tenants.grant(failing)
            await until(lambda: f"{failing}/b" in maps.store)
            with relay.refuse():
                await until(lambda: not maps.status.healthy)

    with Relay(real.port) as relay:
        run(scenario, relay.port)


def test_followed_namespaces_join_and_leave_and_a_refused_one_delays_nothing(real, tenants, run):
    first, shut = tenants.add("first"), tenants.add("shut", granted=False)

    async def scenario(Informer, v1):
        followed = Informer(v1.list_namespace, label_selector=tenants.prefix, metadata_only=True)
        maps = Informer(v1.list_namespaced_config_map, namespaces=followed)
        heard, events = record(maps), maps.events()
        async with running(maps):
            status = maps.status
            assert (list(maps.store), followed.running) == ([f"{first}/a"], True)
            assert (status.healthy, status.last_error.status) == (True, 403)
            tenants.grant(shut)
            await until(lambda: len(heard) == 2)
            late = tenants.add("late", granted=False)
            await until(lambda: late in str(maps.status.last_error))
            tenants.grant(late)
            await until(lambda: len(heard) == 3)
            tenants.label(first, {})
            await until(lambda: len(heard) == 4)
            real.apply(config_map("a", "unseen", first))
            assert (maps.store.select(first), len(maps.store), maps.status.events) == ([], 2, 4)
            await until(lambda: relay.open == 3)
            tenants.label(first, {tenants.prefix: "again"})
            await until(lambda: len(heard) == 5)
            assert [what + name for what, name in heard] == [
                "+first",
                "+shut",
                "+late",
                "-first",
                "+first",
            ]
            take = anext if Informer is aio.Informer else next
            inferred = [(await done(take(events))).get("inferred") for _ in heard]
            assert inferred == [None, None, None, True, None]
        assert not followed.running

    with Relay(real.port) as relay:
        run(scenario, relay.port)


def test_a_followed_informer_is_stopped_only_by_its_last_user_and_its_end_is_fatal(tenants, run):
    tenants.add("only")

    async def scenario(Informer, v1):
        followed = Informer(v1.list_namespace, label_selector=tenants.prefix)
        func = v1.list_namespaced_config_map
        one, two = Informer(func, namespaces=followed), Informer(func, namespaces=followed)
        await done(one.start())
        async with running(two):
            await done(one.stop())
            assert followed.running
        assert not followed.running
        async with running(followed):
            async with running(one):
                pass
            assert followed.running
            async with running(two):
                await done(followed.stop())
                await until(lambda: not two.running)
                assert (two.status.alive, "follows" in str(two.status.last_error)) == (False, True)
        for error, bad in (
            ("400", Informer(func, namespaces=followed, label_selector="a in b")),
            ("403", Informer(func, namespaces=Informer(v1.list_node))),
            ("misspelt", Informer(func, namespaces=followed, misspelt=1)),
            ("nope", Informer(func, namespaces=followed, transform=lambda raw: raw["nope"])),
        ):
            with pytest.raises(Exception, match=error):
                async with running(bad):
                    pass
        assert not followed.running

    run(scenario)


def test_a_controller_works_on_custom_objects_of_followed_namespaces(real, tenants):
    group, first = f"{tenants.prefix}.example.com", tenants.add("first")
    real.apply(widget_definition(group))
    real.apply(widget(group, "w", namespace=first))
    api, seen = real.client(), {}
    followed = Informer(client.CoreV1Api(api).list_namespace, label_selector=tenants.prefix)
    func = client.CustomObjectsApi(api).list_namespaced_custom_object
    widgets = Informer(func, group, "v1", plural="widgets", namespaces=followed)
    with no_leaks(), Controller(widgets, seen.__setitem__):
        assert eventually(lambda: seen)[f"{first}/w"]["kind"] == "Widget"
        tenants.label(first, {})
        eventually(lambda: seen == {f"{first}/w": None})


def test_a_listener_hears_of_the_bad_objects_of_the_first_sync(real, tenants):
    good, bad = tenants.add("good"), tenants.add("bad")
    func, heard = client.CoreV1Api(real.client()).list_namespaced_config_map, {}

    def transform(raw):
        return {good: raw}[raw["metadata"]["namespace"]]

    with Informer(func, namespaces=[good, bad], transform=transform) as maps:
        InformerHandle(maps).listen(lambda change: heard.update({change.key: type(change.error)}))
        assert (heard[f"{bad}/a"], list(maps.store)) == (KeyError, [f"{good}/a"])
        assert f"{bad}/a" in str(maps.status.last_error)


def test_small_namespaces_are_compressed_together(fake):
    names = [f"n{index}" for index in range(8)]
    for name in names:
        fake.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        fake.apply(config_map("a", "x" * 100_000, name))
    func = client.CoreV1Api(fake.client()).list_namespaced_config_map
    with Informer(lambda **kwargs: func(**kwargs), namespaces=names) as maps:
        assert sum(len(entry.blob) for entry in maps._run.snapshot().values()) < 300_000
        assert {obj["data"]["v"] for obj in maps.store.values()} == {"x" * 100_000}


@pytest.mark.client
def test_bad_namespaces_are_refused_at_once(fake):
    v1 = client.CoreV1Api(fake.client())
    pods, other_kind = v1.list_namespaced_pod, aio.Informer(lambda **kwargs: None)
    for error, match, args, kwargs in (
        (TypeError, "list of names", [pods], {"namespaces": "web"}),
        (ValueError, "no name", [pods], {"namespaces": ["web", ""]}),
        (ValueError, "no name", [pods], {"namespaces": [None]}),
        (TypeError, "multiple values", [pods, "web"], {"namespaces": ["db"]}),
        (TypeError, "not both", [pods], {"namespace": "web", "namespaces": ["db"]}),
        (TypeError, "list_namespaced", [v1.list_pod_for_all_namespaces], {"namespaces": ["db"]}),
        (TypeError, "both blocking", [pods], {"namespaces": other_kind}),
    ):
        with pytest.raises(error, match=match):
            Informer(*args, **kwargs)


def test_last_error_is_the_latest_even_if_it_is_the_followed_informers(fake):
    v1, broken = client.CoreV1Api(fake.client()), threading.Event()

    def list_namespace(**kwargs):
        if broken.is_set():
            raise LookupError("no namespaces")
        return v1.list_namespace(**kwargs)

    def fail(obj):
        raise ValueError("a bad object")

    followed = Informer(list_namespace)
    with Informer(v1.list_namespaced_config_map, namespaces=followed, transform=fail) as maps:
        fake.apply(config_map("a", namespace="default"))
        eventually(lambda: "default/a" in str(maps.status.last_error))
        broken.set()
        fake.end_watches()
        eventually(lambda: isinstance(maps.status.last_error, LookupError))
        broken.clear()
        fake.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new"}})
        fake.apply(config_map("b", namespace="new"))
        eventually(lambda: "new/b" in str(maps.status.last_error))


@pytest.mark.parametrize("has_failed", [False, True])
def test_a_namespace_that_leaves_is_freed_without_the_collector(fake, has_failed):
    def label(value):
        metadata = {"name": "tenant", "labels": {"a": value}}
        fake.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})

    label("yes")
    v1 = client.CoreV1Api(fake.client())
    tenants = Informer(v1.list_namespace, label_selector="a=yes")
    with no_leaks(), Informer(v1.list_namespaced_config_map, namespaces=tenants) as informer:
        watcher = weakref.ref(informer.store._run.reflectors["tenant"].watcher)
        eventually(lambda: watcher().request.is_open)
        if has_failed:
            fake.drop()
            eventually(lambda: watcher().stats.retries and watcher().request.is_open)
        label("no")
        eventually(lambda: watcher() is None, 5)
