import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from resilient_watch._cache.cache import Change
from resilient_watch._cache.compression import Entry
from resilient_watch.informer import _queue

ACTIONS = st.lists(
    st.tuples(
        st.sampled_from(["write", "write", "delete", "take"]),
        st.sampled_from("abc"),
        st.sampled_from("12"),
    ),
    min_size=20,
    max_size=80,
)


@settings(max_examples=300)
@given(ACTIONS)
def test_merged_changes_converge_in_bounded_space_and_old_is_what_was_last_taken(actions):
    truth, folded, states = {}, {}, {}
    queue = _queue.SubscriberQueue(lambda: None, threading.RLock())

    def take():
        if (change := queue.take()) and change.key:
            assert change.old is folded.get(change.key)
            assert (change.type == "ADDED") == (change.old is None)
            assert change.old is None or change.old.uid == change.entry.uid
            change.apply(folded)
        if change and change.position:
            assert folded == states[change.position]
        return change

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_queue, "LIMIT", 2)
        for version, (action, key, uid) in enumerate(actions, 1):
            old = truth.get(key)
            if action == "take":
                take()
            elif old or action == "write":
                kind = "DELETED" if action == "delete" else "MODIFIED" if old else "ADDED"
                entry = Entry(old.uid if old else uid, str(version), b"", None)
                change = Change(kind, key, entry, old, str(version))
                change.apply(truth)
                states[change.position] = dict(truth)
                queue.put(change)
    assert len(list(iter(take, None))) <= 2 + 2 * 3 + 1
    assert folded == truth
