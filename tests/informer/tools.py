import asyncio

from kubernetes_asyncio import client


def in_asyncio(configure, test):
    """Await `test(function that lists ConfigMaps)`, and demand that it leaves no task."""

    async def main():
        async with client.ApiClient(configure(client.Configuration())) as api:
            await test(client.CoreV1Api(api).list_namespaced_config_map)
            await until(lambda: len(asyncio.all_tasks()) == 1)

    asyncio.run(main())


async def until(condition):
    for _ in range(2000):
        if condition():
            return
        await asyncio.sleep(0.01)
    raise AssertionError("the condition never held")
