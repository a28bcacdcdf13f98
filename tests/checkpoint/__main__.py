"""`python -m tests.checkpoint [KILLS [SEED]]`: the full trial of `kills.py`."""

import sys

from tests.checkpoint.kills import main

main(*map(int, sys.argv[1:]))
