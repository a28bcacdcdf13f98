"""A test that takes `cluster` runs on the fake and on a real server, which keeps the fake true."""
