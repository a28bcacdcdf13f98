"""The blocking driver: it carries out the steps of a machine on sockets and threads."""
