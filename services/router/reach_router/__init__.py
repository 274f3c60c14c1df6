"""The router: it takes each call to an instance, and keeps nothing. Start reading at pipeline/stages.py."""
