"""For tests: a Fake in the test's own process, and the real Stack, which `reach dev` runs too."""

from agentreach.testing.fake import Fake
from agentreach.testing.process import Process
from agentreach.testing.stack import Stack

__all__ = ["Fake", "Process", "Stack"]
