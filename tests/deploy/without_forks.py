"""A pytest plug-in for an environment that has the SDK alone, where tests/forks.py has no services to import."""

import sys
from types import SimpleNamespace

from agentreach.testing.process import Process

sys.modules["tests.forks"] = SimpleNamespace(start=Process.start)
