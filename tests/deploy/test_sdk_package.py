"""The SDK's own distribution is small, and works at the lowest versions that it allows."""

import email
import tomllib

from packaging.requirements import Requirement

from tests.deploy import sdk_suite
from tests.deploy.installing import ROOT, SDK, attempt, contents, new_environment, run


def requirements(project):
    return list(map(Requirement, tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"]))


async def test_the_wheel_holds_the_sdk_alone(sdk_wheel):
    listed = await run("git", "ls-files", "--cached", "--others", "--exclude-standard", "agentreach", cwd=SDK)
    files = contents(sdk_wheel)
    assert {name for name in files if ".dist-info/" not in name} == set(listed.split())
    (metadata,) = (email.message_from_bytes(data) for name, data in files.items() if name.endswith("/METADATA"))
    assert (metadata["Name"], metadata["Requires-Python"]) == ("agent-reach-mesh-sdk", ">=3.10")


def test_the_full_distribution_has_the_sdks_version_and_dependencies_and_neither_fetches_the_other():
    full, sdk = ({each.name for each in requirements(project) if not each.marker} for project in (ROOT, SDK))
    assert sdk <= full and not [name for name in full if name.startswith("agent-reach")]
    versions = {tomllib.loads((each / "pyproject.toml").read_text())["project"]["version"] for each in (ROOT, SDK)}
    assert len(versions) == 1


async def test_it_takes_at_most_50_mb_and_a_stack_says_what_it_lacks(sdk_wheel, tmp_path):
    environment = await new_environment(tmp_path / "venv", "3.10", "--compile-bytecode", sdk_wheel)
    assert sum(file.stat().st_size for file in (environment / "lib").rglob("*")) <= 50_000_000
    failed = await attempt(environment / "bin/python", "-c", "import agentreach.testing as t; t.Stack()", PATH="")
    assert "OSError" in failed.stderr and "Put the `reach` command on PATH" in failed.stderr


async def test_it_works_at_its_lowest_versions(sdk_wheel, tmp_path):
    lowest = [str(each).replace(">=", "==") for each in requirements(SDK)]
    await sdk_suite.passes(await new_environment(tmp_path / "venv", "3.10", sdk_wheel, *lowest), sdk_suite.CORE)
