"""One module a section: its `run(bench)` yields rows, and its other functions are subjects.

A subject's process imports the module too, so each subject imports its own library.
"""

NAMES = ("watch",)
