"""Lets the tests import the operator, wherever this folder is and however pytest imports them."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
