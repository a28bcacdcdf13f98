"""Watch Kubernetes without losing events."""
