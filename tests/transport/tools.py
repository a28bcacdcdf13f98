import asyncio
import importlib

from resilient_watch.controller._driver import complete
from resilient_watch.controller._rest import RestClient
from resilient_watch.controller._steps import Request
from resilient_watch.controller._threads import THREADS
from tests.support.observers import ASYNC_PACKAGES

NAMES = ("watch", "shared", "all", "informer")
BLOCKING = list(NAMES)
ASYNCIO = [f"{name}:{package}" for name in NAMES for package in ASYNC_PACKAGES]
EVERY = BLOCKING + ASYNCIO


class lease_client:
    """What the Lease and finalizers are written with."""

    def __init__(self, api):
        self._rest = RestClient(THREADS, api)

    def request(self, *request):
        return complete(self._rest.request(Request(*request)))

    def close(self):
        complete(self._rest.close())


def run_async(package, configure, test):
    """Await `test(api_client, list function)`, and return its result."""

    async def main():
        module = importlib.import_module(f"{package}.client")
        async with module.ApiClient(configure(module.Configuration())) as api:
            return await test(api, module.CoreV1Api(api).list_namespaced_config_map)

    return asyncio.run(main())
