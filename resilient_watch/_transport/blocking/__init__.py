"""The blocking driver: sockets and threads."""
