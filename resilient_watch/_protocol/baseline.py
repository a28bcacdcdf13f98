"""What a caller who gives a starting point is taken to know already.

With those objects in the cache, their deletions can be inferred if history is lost later.
"""

from .._cache.cache import Cache, Listing, Needs
from .._cache.versions import is_after
from .errors import RequestError
from .lister import Lister
from .steps import Steps


class Baseline:
    def __init__(self, cache: Cache, lister: Lister) -> None:
        self._cache = cache
        self._lister = lister
        self._list_error: RequestError | None = None  # A 400, until a watch has been accepted.

    def read(self) -> Steps[Listing]:
        """As of the caller's version or, if the server cannot list that, as of now."""
        version = self._cache.position
        if version is not None and not self._cache.is_guess:
            try:
                return (yield from self._lister.read(version))
            except RequestError as failure:
                if failure.code != 410 and not failure.future:
                    raise
            self._cache.is_guess = True
        return (yield from self._lister.read())

    def adopt(self, listing: Listing) -> None:
        """Fill the cache. It is `complete` only if the listing is of the very starting point."""
        cache, version = self._cache, self._cache.position
        cache.needs, cache.is_guess = Needs.NOTHING, False
        if version in (None, listing.version):
            cache.objects, cache.complete = listing.objects if cache.keeps_objects else {}, True
        elif is_after(listing.version, version) or is_after(version, listing.version):
            # The caller knows what is unchanged since its version, and the watch brings the rest.
            cache.check, cache.is_guess = listing, True
            listed = listing.objects.items()
            cache.objects = {key: old for key, old in listed if not is_after(old.version, version)}

    def skip(self, failure: RequestError) -> None:
        """Go on with an empty cache, since the server will not list."""
        self._list_error = failure if failure.code == 400 else None
        self._cache.needs = Needs.LIST if self._cache.position is None else Needs.NOTHING

    def explain(self, failure: RequestError) -> RequestError:
        """A malformed version is a 500 to a watch, and only the list said what is wrong."""
        return self._list_error if self._list_error and failure.code == 500 else failure

    def confirm(self) -> None:
        """A watch from the caller's version has worked."""
        self._cache.is_guess, self._list_error = False, None

    def withdraw_if_unconfirmed(self) -> bool:
        """History is lost. Returns whether the cache still shows what the caller knows."""
        cache = self._cache
        if not cache.is_guess:
            return cache.keeps_objects and (cache.complete or cache.check is not None)
        cache.objects, cache.is_guess = {}, False
        return False
