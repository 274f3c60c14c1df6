"""Installing on each Python and beside the latest frameworks. These are slow, and others' releases can break them."""

import json

import pytest

from tests.deploy import sdk_suite
from tests.deploy.installing import (
    ROOT,
    UV,
    attempt,
    conda_forge,
    install,
    new_environment,
    resolve,
    run,
    shows_the_demo,
)

PYTHONS = ["3.10", "3.11", "3.12", "3.13"]
FRAMEWORKS = [
    "autogen-agentchat",
    "crewai",
    "google-adk",
    "langchain",
    "langgraph-cli[inmem]",
    "llama-index",
    "openai-agents",
    "pydantic-ai",
    "semantic-kernel[autogen]",
    "strands-agents",
]


@pytest.mark.parametrize("python", ["3.11", "3.13"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_the_sdk_holds_back_neither_a_framework_nor_what_it_depends_on(sdk_wheel, framework, python):
    latest = await resolve([framework], "--python-version", python, "--no-deps")
    alone = await resolve([framework], "--python-version", python)
    together = await resolve([framework, f"{sdk_wheel}[uvloop]"], "--python-version", python)
    assert latest and latest.items() <= alone.items() <= together.items()


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-apple-darwin"])
async def test_the_sdk_needs_no_compiler_on_windows_or_macos(sdk_wheel, platform, python):
    options = ("--python-version", python, "--python-platform", platform, "--only-binary", ":all:")
    found = await resolve([f"{sdk_wheel}[otel,uvloop]"], *options)
    assert "grpcio" in found and ("uvloop" in found) == ("darwin" in platform)


@pytest.mark.parametrize("python", PYTHONS)
async def test_the_sdk_works_at_the_newest_versions(sdk_wheel, python, tmp_path):
    await sdk_suite.passes(await new_environment(tmp_path / "venv", python, sdk_wheel), sdk_suite.CORE)


@pytest.mark.parametrize("pydantic", ["2.10", "2.11", "2.12", "2.13"])
async def test_numbers_are_exact_on_each_pydantic(sdk_wheel, pydantic, tmp_path):
    environment = await new_environment(tmp_path / "venv", "3.12", sdk_wheel, f"pydantic=={pydantic}.*")
    await sdk_suite.passes(environment, ["tests/sdk/test_exact_numbers.py"])


async def from_git(environment, fragment=""):
    commit = (await run("git", "rev-parse", "HEAD", cwd=ROOT)).strip()
    await run(await conda_forge("python", "python=3.12"), "-m", "venv", environment)
    await run(environment / "bin/pip", "install", "--no-compile", f"git+{ROOT.as_uri()}@{commit}{fragment}")
    (origin,) = environment.glob("lib/*/site-packages/agent_reach_mesh*/direct_url.json")
    assert json.loads(origin.read_text())["vcs_info"]["commit_id"] == commit
    return environment


async def test_a_plain_install_from_git_runs_the_demo(tmp_path):
    await shows_the_demo(await from_git(tmp_path), "3.12")


async def test_the_sdk_installs_from_git(tmp_path):
    environment = await from_git(tmp_path, "#subdirectory=clients/python")
    await run(environment / "bin/python", "-c", "from agentreach import Agent, Client")
    assert not (environment / "bin/reach").exists()


async def test_both_distributions_in_one_environment_behave_as_the_sdks_readme_says(wheel, sdk_wheel, tmp_path):
    environment = await new_environment(tmp_path / "venv", "3.13", wheel)
    uninstall = (UV, "pip", "uninstall", "--python", environment / "bin/python")

    async def works():
        return (await attempt(environment / "bin/python", "-c", "import reach_router.__main__")).returncode == 0

    await install(environment, sdk_wheel)
    assert await works()
    await run(*uninstall, "agent-reach-mesh-sdk")
    assert not await works()
    await run(*uninstall, "agent-reach-mesh")
    await install(environment, wheel)
    assert await works()
