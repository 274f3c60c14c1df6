"""Runs the SDK's own tests in another environment, against the services of this one."""

import os

from tests.deploy.installing import ROOT, UV, install, run

# Those whose outcome depends on the versions of Python, grpcio, protobuf and pydantic.
CORE = [
    f"tests/sdk/test_{name}.py" for name in ("agent", "client", "exact_numbers", "fake", "framing", "signatures", "tls")
]
_TOOLS = "aiohttp grpcio-health-checking hypothesis pytest pytest-asyncio pytest-timeout pyyaml trustme"

_IMPORT_ALL = """
import importlib, pkgutil, agentreach
for module in pkgutil.walk_packages(agentreach.__path__, "agentreach."):
    if not module.name.startswith("agentreach.integrations."):
        importlib.import_module(module.name)
"""


async def passes(environment, files):
    """The environment must hold the SDK and nothing else yet. The test tools change none of its versions."""
    python = environment / "bin/python"
    await run(python, "-W", "error", "-c", _IMPORT_ALL)
    (pins := environment / "pins.txt").write_text(await run(UV, "pip", "freeze", "--python", python))
    await install(environment, "--constraints", pins, *_TOOLS.split())
    path = f"{UV.parent}{os.pathsep}{os.environ['PATH']}"
    pytest = (python, "-m", "pytest", "--quiet", "--tb=short", "-pno:cacheprovider", "-ptests.deploy.without_forks")
    # gRPC hangs at exit if a failed test has left a server running.
    await run("timeout", "--signal=KILL", 240, *pytest, *files, cwd=ROOT, PATH=path)
