"""`reach demo`: `shop` is the running example, and `steps` what is shown on it."""
