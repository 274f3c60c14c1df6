"""What is sent: payloads, replies, listings and the context of a hop."""
