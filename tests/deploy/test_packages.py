"""What users install holds the whole product, and runs far from the checkout."""

import email
import re
import shutil
import tarfile
from pathlib import PurePath

from tests.deploy.installing import ROOT, UV, contents, dockerfile, new_environment, run, shows_the_demo


async def sources(*also):
    listed = await run("git", "ls-files", "--cached", *also, cwd=ROOT)
    return {name for name in listed.splitlines() if (ROOT / name).exists()}


async def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel):
    paths = [path for path in map(PurePath, await sources("--others", "--exclude-standard")) if len(path.parts) > 3]
    shipped = [path for path in paths if path.parts[0] in ("clients", "services") and path.parts[1] != "typescript"]
    expected = {"/".join(path.parts[2:]) for path in shipped}
    assert {name for name in contents(wheel) if ".dist-info/" not in name} == expected
    assert {"agentreach/py.typed", "reach_cli/examples/policy.yaml", "reach_ledger/migrations/env.py"} <= expected


async def test_the_source_distribution_holds_the_repository_and_no_litter(wheel):
    with tarfile.open(next(wheel.parent.glob("*.tar.gz"))) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names >= await sources()
    assert not [name for name in names if re.search(r"^\.venv/|^\.git/|_cache/|__pycache__|node_modules/", name)]


def test_the_metadata_names_the_pythons_that_are_tested(wheel):
    (text,) = (data for name, data in contents(wheel).items() if name.endswith("/METADATA"))
    metadata = email.message_from_bytes(text)
    assert (metadata["Name"], metadata["Requires-Python"]) == ("agent-reach-mesh", ">=3.11")
    pythons = [each.rpartition(" ")[2] for each in metadata.get_all("Classifier") if "Python :: 3." in each]
    assert pythons == ["3.11", "3.12", "3.13"]


async def test_the_files_that_the_dockerfile_copies_build_the_same_wheel(wheel, tmp_path):
    copied = [name for line in dockerfile("COPY") if "--from" not in line for name in line.split()[:-1]]
    assert {f"!{name}" for name in copied} <= set((ROOT / ".dockerignore").read_text().split())
    for name in copied:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    await run(UV, "build", "--wheel", tmp_path)
    assert contents(tmp_path / "dist" / wheel.name) == contents(wheel)


async def test_a_plain_install_from_the_wheel_runs_the_demo(wheel, tmp_path):
    await shows_the_demo(await new_environment(tmp_path / "venv", "3.13", wheel), "3.13")
