"""What leaves the router about its calls: metrics, events and spans."""
