"""Following a pod log through any break."""
