"""The router's link to the ledger, which stores keys, tasks and approvals."""
