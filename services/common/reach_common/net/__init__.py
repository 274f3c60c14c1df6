"""The egress policy and TLS contexts, which dial.py applies."""
