"""Every decision about a watch. Nothing here does I/O or reads a clock."""
