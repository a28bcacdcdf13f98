"""Cutting a stream at generated places."""

import itertools

from hypothesis import strategies as st

SIZES = st.lists(st.integers(1, 90), min_size=1, max_size=6)


def pieces(data, sizes):
    for size in itertools.cycle(sizes):
        if not data:
            return
        yield data[:size]
        data = data[size:]
