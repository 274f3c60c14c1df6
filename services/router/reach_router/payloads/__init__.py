"""Policy's expressions on payloads: mappings, error rules and approval rules. No I/O."""
