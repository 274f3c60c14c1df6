"""A tenant's agents, policy and traffic, for `reach inventory` and `reach doctor`."""
