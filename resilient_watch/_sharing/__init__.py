"""One watch for many readers: the store, subscribers and their queues. No I/O."""
