import functools

from tests.test_asyncio import run, until

__all__ = ["in_asyncio", "until"]

in_asyncio = functools.partial(run, "kubernetes_asyncio")
