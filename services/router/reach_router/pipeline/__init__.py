"""The path of a call. stages.py lists its stages in order, and driver.py takes each call through them."""
