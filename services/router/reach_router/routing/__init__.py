"""The routing table, and how a call is matched to a capability and given an instance."""
