"""The tarball installs in a fresh folder, where the manual's examples pass strict tsc and print what they say."""

import asyncio
import re
import shutil
import signal

import pytest

from tests.typescript import node
from tests.waiting import eventually

MANUAL = (node.ROOT / "docs/typescript.md").read_text()
EXAMPLES = dict(re.findall(r"^```ts\n// (\w+)\.mts\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL))
# Each line compiles only if the package's types refuse it.
MISUSE = """
import { Agent, Client, type ReachError } from "agent-reach-mesh";
import { z } from "zod";
// @ts-expect-error
new Client().call("a", 1, { priority: "urgent" });
// @ts-expect-error
const code: ReachError["code"] = "NO_SUCH_CODE";
// @ts-expect-error
new Agent("a").capability("a", { inputSchema: z.object({ tea: z.string() }) }, ({ tea }) => tea.toFixed());
"""


def install_and_compile(project):
    node.install_tools()
    tarball = node.run("npm", "pack", "--silent", "--pack-destination", project).strip()
    (project / "package.json").write_text("{}")
    node.run("npm", "install", "--offline", "--no-audit", "--no-fund", f"./{tarball}", cwd=project)
    for own in ("zod", "@types"):
        (project / "node_modules" / own).symlink_to(node.PACKAGE / "node_modules" / own)
    for name, source in (EXAMPLES | {"misuse": MISUSE}).items():
        (project / f"{name}.mts").write_text(source)
    node.tsc(
        "--strict", "--module", "nodenext", "--lib", "es2023", "--skipLibCheck", *project.glob("*.mts"), cwd=project
    )


@pytest.fixture(scope="module")
async def project(tmp_path_factory):
    await asyncio.to_thread(install_and_compile, folder := tmp_path_factory.mktemp("project"))
    return folder


async def test_the_manuals_examples_run_from_the_tarball(stack, project):
    assert len(EXAMPLES) == MANUAL.count("```ts") > 1
    program = shutil.which("node", path=node.node_folder())
    agent = stack.process("tea-shop", [program, str(project / "agent.mjs")])
    await agent.start()
    try:
        await eventually(lambda: "serves" in agent.log.read_text())
        await stack.synced()
        for name in EXAMPLES.keys() - {"agent"}:
            output = await asyncio.to_thread(node.run, "node", f"{name}.mjs", cwd=project, REACH_CONTEXT=stack.context)
            assert output.splitlines() == re.findall(r"console\.log\(.*\); // (.*)", EXAMPLES[name])
        agent.send_signal(signal.SIGINT)
        assert await agent.wait() == 0
    finally:
        await stack.processes.pop("tea-shop").kill()
