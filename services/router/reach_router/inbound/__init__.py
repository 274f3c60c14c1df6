"""The ways in: gRPC, HTTP, and tasks from the ledger. They only translate; every call then takes the same pipeline."""
