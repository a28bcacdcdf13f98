"""One module a section. Its `run(bench)` yields rows and notes; the other functions are subjects.

A subject's process imports the module too, so each subject imports its own library.
"""

# The large loads come last, so that the server does not carry them through the other sections.
DEFAULT = (
    "watch",
    "shapes",
    "latency",
    "fanout",
    "asyncio",
    "controller",
    "logs",
    "cli",
    "namespaces",
    "memory",
    "checkpoint",
    "scale",
    "store",
)
ON_REQUEST = ("quiet", "restart")  # These spend minutes waiting for servers.
NAMES = DEFAULT + ON_REQUEST
