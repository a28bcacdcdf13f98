"""A local copy of a collection, with its store, indexes and subscribers."""

from ._blocking import Informer, Subscription, wait_for
from ._shared import NotSynced
from ._store import Key, Store

__all__ = ["Informer", "Key", "NotSynced", "Store", "Subscription", "wait_for"]
