"""The credentials that a router presents to agents."""
