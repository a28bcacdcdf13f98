"""All that knows the Kubernetes client packages and their versions."""
