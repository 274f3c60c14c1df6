"""What decides whether and when a call may go: limits, their queues, and breakers."""
