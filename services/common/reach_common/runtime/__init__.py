"""A service's life: its settings, ports, logs and shutdown."""
