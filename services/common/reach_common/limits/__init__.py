"""Breakers, token buckets and fair shares. No I/O."""
