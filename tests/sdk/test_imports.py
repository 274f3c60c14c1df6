"""What an import may load, which is what keeps it quick."""

import subprocess
import sys

import pytest

import agentreach

_LIST = """
import sys
{base}
before = set(sys.modules)
{statement}
print(*set(sys.modules) - before)
"""
LIBRARIES = {"agentreach", "async_timeout", "google", "grpc", "pydantic_core", "typing_extensions"}
AGENT_SIDE = {f"agentreach.{name}" for name in ("agent", "agent.deliveries", "transport.framing.serving", "agent.runs")}


def loaded_by(statement, base="import grpc"):
    program = _LIST.format(base=base, statement=statement)
    return set(
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, text=True).stdout.split()
    )


def libraries(modules):
    return {name.partition(".")[0] for name in modules} - sys.stdlib_module_names


def test_the_package_loads_nothing_but_itself():
    assert loaded_by("import agentreach", base="import importlib, typing") == {"agentreach"}


@pytest.mark.parametrize("name", ["Client", "SyncClient"])
def test_a_caller_loads_neither_an_agents_code_nor_a_services(name):
    modules = loaded_by(f"from agentreach import {name}")
    assert libraries(modules) <= LIBRARIES
    assert not modules & {*AGENT_SIDE, "agentreach.control", "google.protobuf.json_format"}


def test_an_agent_loads_no_services_code():
    modules = loaded_by("from agentreach import Agent")
    assert libraries(modules) <= LIBRARIES
    assert modules >= AGENT_SIDE
    assert "agentreach.testing" not in modules


def test_the_testing_package_needs_nothing_that_the_sdk_or_windows_lacks():
    modules = loaded_by(
        "from agentreach.testing import Fake, Stack", base="import grpc, sys; sys.modules['fcntl'] = None"
    )
    assert libraries(modules) <= LIBRARIES


def test_every_public_name_is_there_and_no_other():
    assert [getattr(agentreach, name).__name__ for name in agentreach.__all__] == agentreach.__all__
    assert set(agentreach.__all__) <= set(dir(agentreach))
    with pytest.raises(AttributeError, match="Clint"):
        _ = agentreach.Clint
