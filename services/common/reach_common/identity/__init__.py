"""Who calls, what they may do, and their secrets."""
