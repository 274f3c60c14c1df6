"""Decides which capability a request in plain Chinese or English is meant for, or that none is. No I/O."""

from reach_router.routing.semantic.decision import THRESHOLD, Decision, Outcome
from reach_router.routing.semantic.index import Index

__all__ = ["THRESHOLD", "Decision", "Index", "Outcome"]
