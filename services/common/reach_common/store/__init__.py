"""etcd: its keys and records, and the watch cache that every service reads."""
