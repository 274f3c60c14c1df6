"""What callers are promised, seen from outside: whatever the policy, the agents and the routers do meanwhile."""
